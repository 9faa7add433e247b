/* Under GPUSHIM_MODE=fit, pages go away and come back beside the kernels. */
#include "tests/support/harness/away.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/hiding.h"
#include "tests/support/harness/segment.h"

#include <pthread.h>

#define QUIETLY "GPUSHIM_LOG_FILE=log"

/* Checks a marked block, as a kernel that rereads it. */
static CUresult multiply_by(CUdeviceptr block, size_t bytes) {
  sim_work work = {SIM_CHECK, block, bytes, .value = MARK};
  return cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, 48 * KIB, NULL, (void *[]){&work},
                        NULL);
}

CASE(a_hidden_pointer_finds_its_block, POOL, .env = {PAGING, QUIETLY}, EACH_HIDING) {
  start();
  CUdeviceptr block = block_away();
  struct hidden hidden = hide(chosen_hiding(), block, 0, NULL);
  for (int round = 0; round < 40; round++) {
    crowd_once();
    OK(sim_launch(NULL, through(&hidden, checking(block, 0))));
  }
  unhide(&hidden, NULL);
  expect_bytes(block, BLOCK, MARK, NULL);
}

static void *allocate_beyond_the_limit(void *block) {
  start();
  *(CUdeviceptr *)block = allocate(8 * BLOCK);
  return NULL;
}

CASE(a_thread_local_capture_leaves_other_threads_blocks_movable, POOL, .env = {PAGING, QUIETLY}) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = 0;
  pthread_t thread;
  CUgraph graph = NULL;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EQUAL(pthread_create(&thread, NULL, allocate_beyond_the_limit, &block), 0);
  EQUAL(pthread_join(thread, NULL), 0);
  OK(cuStreamEndCapture(stream, &graph));
  OK(sim_paint(stream, block, 8 * BLOCK, MARK, 0));
  expect_bytes(block, 8 * BLOCK, MARK, stream);
}

static void do_nothing(void *unused) { (void)unused; }

CASE(a_page_stays_under_a_kernel_whose_table_has_been_freed, POOL, .env = {PAGING, QUIETLY}) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = marked_block();
  struct hidden hidden = hide(HIDING_UPLOADED, block, 0, stream);
  /* This puts a fence behind the upload, which would otherwise share one with the kernel. */
  OK(cuLaunchHostFunc(stream, do_nothing, NULL));
  OK(cuStreamSynchronize(stream));
  sim_work work = through(&hidden, checking(block, 0));
  work.gate = GATE;
  OK(sim_launch(stream, work));
  unhide(&hidden, stream);
  CUdeviceptr others[] = {allocate(CROWD_BLOCK), allocate(CROWD_BLOCK)};
  for (size_t i = 0; i < 16; i++) reread(others[i % 2], CROWD_BLOCK);
  EQUAL(bytes_away(block), 0);
  sim_open(GATE);
  OK(cuStreamSynchronize(stream));
}

CASE(an_unchanged_page_is_not_copied_out_again_and_a_changed_one_is, POOL,
     .env = {FITTING, "GPUSHIM_LIMIT=512M", "SIM_EAGER=1", QUIETLY}) {
  enum { WEIGHTS = 24, STEPS = 6 };
  const size_t bytes = 32 * MIB;
  CUdeviceptr weights[WEIGHTS];
  start();
  for (size_t i = 0; i < WEIGHTS; i++)
    OK(sim_paint(NULL, weights[i] = allocate(bytes), bytes, MARK, 0));
  for (int step = 0; step < 3 * STEPS; step++) {
    if (step == 2 * STEPS) sim_reset_calls();
    for (size_t i = 0; i < WEIGHTS; i++) OK(multiply_by(weights[i], bytes));
  }
  AT_MOST(4 * sim_calls("cuMemcpyDtoHAsync"), sim_calls("cuMemcpyHtoDAsync"));
  AT_LEAST(sim_calls("cuMemcpyHtoDAsync"), STEPS);
  AT_MOST(sim_host_bytes(), 3 * (WEIGHTS * bytes - 512 * MIB) / 2 + GIB);
  for (int step = 1; step <= STEPS; step++)
    for (size_t i = 0; i < WEIGHTS; i++) {
      OK(sim_check(NULL, weights[i] + bytes - 1, 1, (uint8_t)(MARK + step - 1), 0));
      OK(sim_paint(NULL, weights[i] + bytes - 1, 1, (uint8_t)(MARK + step), 0));
    }
  OK(cuCtxSynchronize());
}

CASE(unused_buffers_go_back_once_the_job_rests, POOL,
     .env = {PAGING, QUIETLY, "GPUSHIM_IDLE=100ms"}) {
  CUdeviceptr blocks[8];
  start();
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = marked_block();
  AT_LEAST(sim_host_bytes(), 4 * BLOCK);
  for (size_t i = 0; i < COUNT(blocks); i++) OK(cuMemFree(blocks[i]));
  EVENTUALLY(!sim_host_bytes());
}

#define TENSOR (128 * MIB)

static struct segment segment;

static CUdeviceptr compute(size_t offset, uint8_t value, CUstream stream) {
  CUdeviceptr tensor = tensor_begin(&segment, offset, TENSOR);
  OK(sim_paint(stream, tensor, TENSOR, value, 0));
  return tensor;
}

CASE(the_holes_of_a_cache_are_never_copied_and_take_no_host_memory, POOL,
     .env = {FITTING, "GPUSHIM_LIMIT=512M", "SIM_EAGER=1", QUIETLY}) {
  start();
  CUdeviceptr weights = compute(0, 1, NULL);
  for (size_t step = 0; step < 40; step++) {
    size_t offset = (1 + step % 8) * TENSOR;
    OK(sim_check(NULL, compute(offset, 2, NULL), TENSOR, 2, 0));
    tensor_end(&segment, offset, TENSOR);
    OK(sim_check(NULL, weights, TENSOR, 1, 0));
  }
  OK(cuCtxSynchronize());
  EQUAL(counters().moved + sim_host_bytes(), 0);
  AT_MOST(taken_from(0), 512 * MIB);
}

CASE(a_tensor_that_was_freed_just_now_is_still_there_for_the_next_kernel, POOL,
     .env = {PAGING, QUIETLY}) {
  start();
  CUdeviceptr freed = compute(0, 3, NULL);
  CUdeviceptr others[] = {compute(TENSOR, 4, NULL), compute(2 * TENSOR, 5, NULL)};
  tensor_end(&segment, 0, TENSOR);
  for (size_t i = 0; i < 8; i++) reread(others[i % 2], TENSOR);
  expect_bytes(freed, TENSOR, 3, NULL);
}

/* As under torch.compile, whose replays give the program tensors that the allocator never hears of.
 * Its books may show nothing at that address, or a shorter tensor. */
CASE(a_graphs_result_is_there_for_a_kernel_outside_the_graph, POOL, .env = {PAGING, QUIETLY}) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  start();
  CUstream stream = new_stream();
  CUdeviceptr others[] = {compute(TENSOR, 4, stream), compute(2 * TENSOR, 5, stream)};
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUdeviceptr result = compute(0, 3, stream);
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  tensor_end(&segment, 0, TENSOR);
  compute(3 * TENSOR, 6, stream);
  for (int has_shorter = 0; has_shorter < 2; has_shorter++) {
    if (has_shorter) tensor_begin(&segment, 0, MIB);
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    for (size_t i = 0; i < 16; i++) reread(others[i % 2], TENSOR);
    EVENTUALLY((reread(others[0], TENSOR), reread(others[1], TENSOR),
                !sim_is_mapped(result + TENSOR / 2)));
    OK(sim_check(stream, result, TENSOR, 3, 0));
    OK(cuStreamSynchronize(stream));
  }
}

CASE(tensors_keep_their_contents_when_their_books_do_not_add_up, POOL, .env = {PAGING, QUIETLY}) {
  start();
  for (uint8_t i = 0; i < 3; i++) compute(i * TENSOR, i, NULL);
  segment.allocated += MIB;
  compute(3 * TENSOR, 3, NULL);
  for (uint8_t i = 0; i < 8; i++) expect_bytes(segment.base + i % 4 * TENSOR, TENSOR, i % 4, NULL);
}

CASE(a_call_that_needs_more_than_the_card_runs_in_place, POOL, .env = {PAGING, QUIETLY}) {
  const size_t bytes = 640 * MIB;
  start();
  CUdeviceptr block = allocate(bytes);
  use(block, bytes, NULL);
  size_t on_host = 0;
  for (size_t at = 0; at < bytes; at += SLOT_BYTES) on_host += sim_is_on_host(block + at);
  BETWEEN(on_host * SLOT_BYTES, bytes - 256 * MIB, bytes - 128 * MIB);
}

/* As in JAX, where a short temporary lies at one time in the middle of where a long one lies at
 * another. Nothing shows that the products read on past that address. */
CASE(a_block_of_many_tensors_stays_on_the_card_while_others_can_leave, POOL,
     .env = {"GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=1G", "SIM_PARAMETERS=1", "SIM_EAGER=1", QUIETLY}) {
  const size_t scratch_bytes = 640 * MIB, weight_bytes = 32 * MIB;
  CUdeviceptr weights[16];
  start();
  CUdeviceptr scratch = allocate(scratch_bytes);
  OK(sim_paint(NULL, scratch, scratch_bytes, MARK, 0));
  for (size_t i = 0; i < COUNT(weights); i++)
    OK(sim_paint(NULL, weights[i] = allocate(weight_bytes), weight_bytes, MARK, 0));
  for (int step = 0; step < 40; step++) {
    for (size_t i = 0; i < COUNT(weights); i++) {
      OK(multiply_by(weights[i], weight_bytes));
      OK(multiply_by(scratch, scratch_bytes));
    }
    OK(sim_check(NULL, scratch + weight_bytes, KIB, MARK, 0));
    OK(cuCtxSynchronize());
  }
  for (size_t at = 0; at < scratch_bytes; at += SLOT_BYTES) EXPECT(!sim_is_on_host(scratch + at));
}

CASE(pages_that_are_away_outlast_their_context, POOL, .env = {PAGING, QUIETLY}) {
  CUdeviceptr blocks[6];
  start();
  for (size_t i = 0; i < COUNT(blocks); i++)
    OK(sim_paint(NULL, blocks[i] = allocate_on(BLOCK, NULL), BLOCK, (uint8_t)i, 0));
  for (int reset = 0; reset < 2; reset++) {
    OK(cuDevicePrimaryCtxReset(0));
    start();
    for (size_t i = 0; i < COUNT(blocks); i++) expect_bytes(blocks[i], BLOCK, (uint8_t)i, NULL);
    AT_LEAST(sim_host_bytes(), 2 * BLOCK);
  }
}

CASE(a_failure_gives_an_error_and_one_line_and_loses_nothing, POOL, .env = {PAGING},
     .says = "no data was lost",
     .each = {"CALL=cuMemcpyHtoDAsync", "CALL=cuMemMap", "CALL=cuMemSetAccess"}) {
  start();
  CUdeviceptr block = block_away();
  send_away(block + BLOCK - 1);
  sim_fail(getenv("CALL"), 1, true, CUDA_ERROR_UNKNOWN);
  for (int i = 0; i < 2; i++) EXPECT(sim_launch(NULL, checking(block, 0)) != CUDA_SUCCESS);
  sim_fail(NULL, 0, false, CUDA_SUCCESS);
  expect_bytes(block, BLOCK, MARK, NULL);
}

static CUdeviceptr kept_to_the_end;

static void check_at_exit(void) {
  expect_bytes(kept_to_the_end, BLOCK, MARK, NULL);
  uint64_t calls = sim_calls("cuEventQuery");
  sleep_ms(30);
  EQUAL(sim_calls("cuEventQuery"), calls);
}

/* It is registered before gpushim's own handler, and so runs after that. */
CASE(an_exit_handler_gets_its_pages_and_the_mover_then_stays_out_of_the_driver, POOL,
     .env = {PAGING, QUIETLY}) {
  EXPECT(atexit(check_at_exit) == 0);
  start();
  kept_to_the_end = block_away();
}
