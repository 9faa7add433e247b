/* The gate is closed and opened beside busy threads. The library is linked into this program, which
 * is how it reaches the gate; so the cases run without a preload. */
#include "shim/cuda/gate.h"
#include "shim/base/clock.h"
#include "tests/stress/threads/race.h"

#include <pthread.h>

#define SOON (clock_now() + CLOCK_SECOND / 20)
#define IN_THE_END (clock_now() + 20 * CLOCK_SECOND)

/* No lock guards it. Only the gate keeps its readers and its writers apart. */
static unsigned pauses;

static void queue_work(struct actor *actor) {
  CUdeviceptr block = allocate_on(MIB, actor->stream);
  CUdeviceptr start = 0;
  OK(sim_kernel(actor->stream, block, MIB));
  OK(cuMemsetD8Async(block, 1, 64, actor->stream));
  OK(cuMemcpyDtoDAsync(block + 64, block, 64, actor->stream));
  OK(cuMemGetAddressRange(&start, NULL, block));
  OK(cuMemFreeAsync(block, actor->stream));
}

static void read_inside(struct actor *actor) {
  gate_enter(GATE_QUEUES, actor->stream);
  unsigned before = pauses;
  OK(sim_kernel(actor->stream, 0, 0));
  EQUAL(pauses, before);
  gate_leave();
}

static void *launch_once(void *stream) {
  start();
  OK(sim_kernel(stream, 0, 0));
  return NULL;
}

static void launch_from_a_new_thread(struct actor *actor) { in_thread(launch_once, actor->stream); }

static uint64_t gated_calls(void) {
  return sim_calls("cuLaunchKernel") + sim_calls("cuMemsetD8Async") +
         sim_calls("cuMemcpyDtoDAsync") + sim_calls("cuMemGetAddressRange");
}

static void pause_others(struct actor *actor) {
  EXPECT(gate_close(IN_THE_END));
  pauses++;
  OK(sim_kernel(actor->stream, 0, 0));
  uint64_t calls = gated_calls();
  sleep_ms(1);
  EQUAL(gated_calls(), calls);
  gate_open();
  sleep_ms(1);
}

static void race_with_pauses(void) {
  RACE(queue_work, queue_work, read_inside, read_inside, launch_from_a_new_thread, pause_others,
       pause_others);
  AT_LEAST(pauses, 2);
}

CASE(a_closed_gate_holds_every_other_thread_back, BARE) { race_with_pauses(); }

CASE(a_closed_gate_holds_back_threads_that_make_no_barrier, BARE) {
  gate_lighten();
  race_with_pauses();
}

static void *copy_behind_parked_work(void *stream) {
  start();
  char pageable[64];
  CUdeviceptr block = allocate_on(sizeof pageable, stream);
  OK(sim_parked(stream, 0, 0, GATE));
  OK(cuMemcpyDtoHAsync(pageable, block, sizeof pageable, stream));
  return NULL;
}

CASE(closing_gives_up_at_its_deadline_and_leaves_the_gate_open, BARE) {
  start();
  pthread_t copier;
  EXPECT(pthread_create(&copier, NULL, copy_behind_parked_work, new_stream()) == 0);
  EVENTUALLY(sim_blocked_threads());
  EXPECT(!gate_close(SOON));
  in_thread(launch_once, new_stream());
  sim_open(GATE);
  EXPECT(gate_close(IN_THE_END));
  gate_open();
  EXPECT(pthread_join(copier, NULL) == 0);
}

static void *launch_with_a_deep_stack(void *stream) {
  start();
  OK(sim_launch(stream, (sim_work){.stack_bytes = 16 * KIB}));
  return NULL;
}

CASE(a_launch_that_climbs_the_ladder_is_outside_the_gate, BARE, .env = {"GPUSHIM_LOG=off"}) {
  start();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, crowd.pairs, GATE);
  uint64_t launches = sim_calls("cuLaunchKernel");
  pthread_t launcher;
  EXPECT(pthread_create(&launcher, NULL, launch_with_a_deep_stack, new_stream()) == 0);
  EVENTUALLY(sim_calls("cuLaunchKernel") > launches + 1);
  EXPECT(gate_close(IN_THE_END));
  gate_open();
  sim_open(GATE);
  EXPECT(pthread_join(launcher, NULL) == 0);
}
