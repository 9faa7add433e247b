/* Short blocks pin long pages, and a plain request needs the memory between them. */
#include "tests/support/harness/program.h"

#include <pthread.h>
#include <stdatomic.h>

#define PAGE (64 * MIB)
#define SURVIVOR (4 * MIB)
#define STRANDED (pages * (PAGE - SURVIVOR))
#define MOVED "by moving blocks onto smaller pages"

enum { MOST_PAGES = 200 };

static size_t pages = 8;
static CUstream stream;
static CUdeviceptr survivors[MOST_PAGES];

/* Leaves a survivor on each long page, and `room` on the card. */
static void strand(size_t room) {
  CUdeviceptr gaps[MOST_PAGES] = {0};
  start();
  stream = new_stream();
  allocate(CARD - pages * PAGE - room);
  CUdeviceptr whole = allocate_on(pages * PAGE, stream);
  use(whole, pages * PAGE, stream);
  OK(cuMemFreeAsync(whole, stream));
  for (size_t i = 0; i < pages; i++) {
    survivors[i] = allocate_on(SURVIVOR, stream);
    gaps[i] = allocate_on(PAGE - SURVIVOR, stream);
    OK(sim_paint(stream, survivors[i], SURVIVOR, (uint8_t)i, 0));
  }
  for (size_t i = 0; i < pages; i++) OK(cuMemFreeAsync(gaps[i], stream));
  OK(cuStreamSynchronize(stream));
  AT_MOST(sim_free_bytes(0), room);
}

static void expect_contents(void) {
  for (size_t i = 0; i < pages; i++) {
    expect_bytes(survivors[i], SURVIVOR, (uint8_t)i, stream);
    EQUAL(pointer_attribute(survivors[i] + 1, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), survivors[i]);
  }
  EQUAL(sim_host_bytes(), 0);
}

CASE(moved_blocks_keep_their_contents_and_addresses, POOLING, .env = {"SIM_NO_HOST_PAGES=0"},
     .says = MOVED) {
  strand(16 * MIB);
  use(allocate(STRANDED), STRANDED, stream);
  expect_contents();
}

CASE(a_full_card_moves_blocks_by_way_of_the_host, POOLING, .says = MOVED) {
  strand(0);
  use(allocate(STRANDED), STRANDED, stream);
  expect_contents();
}

CASE(a_full_card_without_host_pages_loses_nothing, POOL, .env = {"SIM_NO_HOST_PAGES=0"},
     .talks = true) {
  CUdeviceptr block = 0;
  strand(0);
  REFUSED(cuMemAlloc(&block, STRANDED), OUT_OF_MEMORY);
  expect_contents();
}

CASE(queued_work_ends_before_its_block_moves, POOL, .says = MOVED) {
  strand(0);
  OK(sim_paint(stream, survivors[0], SURVIVOR, 0xff, 0));
  OK(cuStreamSynchronize(stream));
  OK(sim_launch(
      stream,
      (sim_work){.action = SIM_PAINT, .address = survivors[0], .bytes = SURVIVOR, .ms = 100}));
  allocate(STRANDED);
  expect_contents();
}

CASE(a_parked_kernel_makes_the_move_give_up_in_time, POOL, .talks = true) {
  CUdeviceptr block = 0;
  strand(0);
  OK(sim_parked(stream, survivors[0], SURVIVOR, GATE));
  uint64_t unmapped = sim_calls("cuMemUnmap");
  uint64_t began = now_ms();
  REFUSED(cuMemAlloc(&block, STRANDED), OUT_OF_MEMORY);
  AT_MOST(now_ms() - began, 10000);
  EQUAL(sim_calls("cuMemUnmap"), unmapped);
  sim_open(GATE);
  expect_contents();
  allocate(STRANDED);
  expect_contents();
}

static atomic_uint rounds;
static atomic_bool is_over;

/* A write that is lost, or that meets an address without its page, ends the run. */
static void *keep_writing(void *unused) {
  start();
  CUstream own = new_stream();
  for (; !is_over; rounds++) {
    for (size_t i = 0; i < pages; i++) OK(sim_check(own, survivors[i], SURVIVOR, (uint8_t)i, 0));
    CUdeviceptr block = survivors[rounds % MOST_PAGES];
    uint8_t value = (uint8_t)(pages + rounds % 50);
    uint8_t seen = 0;
    OK(sim_paint(own, block, SURVIVOR / 2, value, 0));
    OK(cuMemcpyDtoDAsync(block + SURVIVOR / 2, block, SURVIVOR / 2, own));
    OK(cuMemcpyDtoHAsync(&seen, block + SURVIVOR - 1, 1, own));
    EQUAL(seen, value);
    OK(sim_check(own, block, SURVIVOR, value, 0));
    OK(cuMemsetD8Async(block, (uint8_t)(rounds % MOST_PAGES), SURVIVOR, own));
  }
  OK(cuStreamSynchronize(own));
  return unused;
}

CASE(another_thread_copies_and_launches_meanwhile, POOLING, .env = {"SIM_EAGER=1"}, .talks = true) {
  pthread_t thread;
  CUdeviceptr block = 0;
  pages = MOST_PAGES; /* so that the moves take long enough to be met */
  strand(0);
  EXPECT(pthread_create(&thread, NULL, keep_writing, NULL) == 0);
  EVENTUALLY(rounds > 1);
  /* On a busy machine, a pause may miss its deadline. */
  for (int i = 0; i < 4; i++) EVENTUALLY(cuMemAlloc(&block, STRANDED / 4) == CUDA_SUCCESS);
  unsigned before = rounds;
  EVENTUALLY(rounds > before + 1);
  is_over = true;
  EXPECT(pthread_join(thread, NULL) == 0);
  AT_LEAST(logged(MOVED), 1);
  expect_contents();
}
