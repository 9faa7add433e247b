/* gpushim.h, and the step that asks other caches in the process to empty themselves. */
#include "tests/integration/locations.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/kinds.h"
#include "tests/support/harness/text.h"

#include <stdatomic.h>
#include <stdlib.h>

#define FLUSHED .says = "by emptying other caches"

struct cache {
  struct piece piece;
  _Atomic int calls, device;
  _Atomic uint64_t asked;
};

static void empty(int device, uint64_t bytes, void *user) {
  struct cache *cache = user;
  CUdevice current = -1;
  OK(cuCtxGetDevice(&current));
  EQUAL(current, device);
  cache->device = device;
  cache->asked = bytes;
  if (!cache->calls++) piece_give(&cache->piece);
}

static uint64_t keep(struct cache *cache, size_t bytes) {
  OK(piece_take(&cache->piece, bytes));
  uint64_t handle = gpushim_add_reclaim_callback(empty, cache);
  EXPECT(handle);
  return handle;
}

CASE(the_header_does_nothing_without_the_hooks, BARE | OFF) {
  struct gpushim_counters none;
  start();
  allocate(MIB);
  EXPECT(!gpushim_active() && !gpushim_add_reclaim_callback(empty, NULL));
  EXPECT(!gpushim_trim(GPUSHIM_ALL_DEVICES) && !gpushim_read_counters(0, &none));
}

CASE(the_header_works_before_cuda_starts, POOL) {
  struct gpushim_counters none;
  EXPECT(gpushim_active() && !gpushim_read_counters(0, &none) && !gpushim_trim(0));
  EXPECT(gpushim_remove_reclaim_callback(gpushim_add_reclaim_callback(empty, NULL)));
  EQUAL(sim_calls("cuInit"), 0);
}

CASE(a_callback_frees_every_kind, POOL | RESCUE, FLUSHED, EVERY_KIND) {
  struct cache cache = {0};
  start();
  keep(&cache, 3 * GIB);
  allocate(CARD - GIB);
  EXPECT(cache.calls == 1 && cache.device == 0 && cache.asked == CARD - GIB);
  EQUAL(counters().rescues, 1);
}

CASE(a_callback_is_told_the_device, POOL, .env = {"SIM_DEVICES=2"}, FLUSHED) {
  struct cache cache = {0};
  CUmodule module = NULL;
  start();
  use_device(1);
  keep(&cache, CARD - GIB);
  OK(cuModuleLoadData(&module, SIM_IMAGE "2G"));
  EXPECT(cache.device == 1 && cache.asked == 0);
}

CASE(a_job_that_fits_after_a_flush_spills_nothing, POOLING, .env = {"GPUSHIM_SPILL=4G"}, FLUSHED,
     .each = {"GPUSHIM_LIMIT=none", "GPUSHIM_LIMIT=12G"}) {
  struct cache cache = {0};
  start();
  keep(&cache, 8 * GIB);
  allocate(9 * GIB);
  EQUAL(counters().peak_spilled, 0);
}

CASE(a_callback_is_not_asked_if_off_or_removed, POOL, .says = "out of memory",
     .each = {"GPUSHIM_FLUSH=off", "REMOVE=yes"}) {
  struct cache cache = {0};
  CUdeviceptr block = 0;
  start();
  uint64_t handle = keep(&cache, 8 * GIB);
  if (getenv("REMOVE")) EXPECT(gpushim_remove_reclaim_callback(handle));
  REFUSED(cuMemAlloc(&block, 9 * GIB), OUT_OF_MEMORY);
  EQUAL(cache.calls, 0);
}

CASE(a_callback_that_is_stuck_has_a_deadline, POOL, .env = {"GPUSHIM_DRAIN_TIMEOUT=50ms"},
     .says = "out of memory") {
  static struct cache cache;
  CUdeviceptr block = 0;
  start();
  keep(&cache, 8 * GIB);
  OK(sim_parked(new_stream(), cache.piece.address, 8 * GIB, GATE));
  REFUSED(cuMemAlloc(&block, 9 * GIB), OUT_OF_MEMORY);
  sim_open(GATE);
  EVENTUALLY(counters().live == 0);
  allocate(9 * GIB);
}

static void ask_for_more(int device, uint64_t bytes, void *user) {
  CUdeviceptr block = 0;
  REFUSED(cuMemAlloc(&block, bytes), OUT_OF_MEMORY);
  empty(device, bytes, user);
}

CASE(a_callback_may_run_out_itself, POOL, FLUSHED) {
  struct cache cache = {0};
  start();
  OK(piece_take(&cache.piece, 8 * GIB));
  EXPECT(gpushim_add_reclaim_callback(ask_for_more, &cache));
  allocate(9 * GIB);
  EQUAL(cache.calls, 1);
}

CASE(counters_follow_a_block_until_it_is_trimmed, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr plain = allocate(64 * MIB);
  CUdeviceptr ordered = allocate_on(128 * MIB, stream);
  const size_t guard = 2 * MIB;
  EQUAL(counters().size, sizeof(struct gpushim_counters));
  EQUAL(counters().live, 192 * MIB);
  OK(cuMemFree(plain));
  OK(sim_parked(stream, ordered, 128 * MIB, GATE));
  OK(cuMemFreeAsync(ordered, stream));
  struct gpushim_counters freed = counters();
  EXPECT(freed.live == 0 && freed.pending == 128 * MIB && freed.idle == 64 * MIB + guard);
  EXPECT(freed.allocations == 2 && freed.frees == 2 && freed.held == taken_from(0));
  EQUAL(gpushim_trim(1), 0);
  EQUAL(gpushim_trim(0), 64 * MIB + guard);
  sim_open(GATE);
  OK(cuStreamSynchronize(stream));
  EVENTUALLY(counters().pending == 0);
  EQUAL(gpushim_trim(GPUSHIM_ALL_DEVICES), 128 * MIB);
  EQUAL(taken_from(0), 0);
  EQUAL(counters().peak_held, 192 * MIB + guard);
}

static size_t stack_size(void) {
  size_t bytes = 0;
  OK(cuCtxGetLimit(&bytes, CU_LIMIT_STACK_SIZE));
  return bytes;
}

static void leave_deep_stacks(void) {
  OK(sim_launch(new_stream(), (sim_work){.stack_bytes = 33 * KIB}));
  OK(cuCtxSynchronize());
}

CASE(stacks_go_back_to_what_the_program_set, POOL | RESCUE, FLUSHED,
     .each = {"SET=no", "SET=yes"}) {
  start();
  if (setting_is("SET", "yes")) OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4 * KIB));
  size_t before = stack_size();
  leave_deep_stacks();
  allocate(12 * GIB);
  EQUAL(stack_size(), before);
}

CASE(stacks_stay_if_asked_for_or_at_work, POOL, .says = "out of memory",
     .each = {"WHY=asked", "WHY=busy"}) {
  CUdeviceptr block = 0;
  start();
  leave_deep_stacks();
  if (setting_is("WHY", "asked"))
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 33 * KIB));
  else
    OK(sim_parked(new_stream(), allocate(MIB), MIB, GATE));
  REFUSED(cuMemAlloc(&block, 12 * GIB), OUT_OF_MEMORY);
  EQUAL(stack_size(), 33 * KIB);
  sim_open(GATE);
}

static void run_scene(const char *script) {
  if (is_sanitized()) skip("the interpreter has no sanitizer");
  setenv("PYTHONPATH", SOURCE_FOLDER "/../unit/flush", 1);
  setenv("TEST_HOOKS", FRAMEWORK_RUNTIME, 1);
  setenv("TEST_RELAY", FRAMEWORK_RELAY, 1);
  setenv("TEST_SITE", "site", 1);
  output_of(0, "python3", "-B", script);
}

CASE(frameworks_in_python, POOL,
     .each = {"SCENE=one_cache_starves_another", "SCENE=a_retry_that_cures_is_quiet",
              "SCENE=a_retry_spills_only_if_it_must", "SCENE=a_retry_waits_only_if_it_must",
              "SCENE=a_real_failure_is_explained_once", "SCENE=flush_is_advised_when_off",
              "SCENE=an_allocator_without_a_retry_gets_every_step",
              "SCENE=a_caching_allocators_free_goes_to_the_driver",
              "SCENE=uncached_torch_keeps_the_block_cache",
              "SCENE=cupy_without_a_pool_keeps_the_block_cache", "SCENE=a_constructor_is_rescued",
              "SCENE=a_run_of_pages_is_retried_as_a_whole"}) {
  run_scene(SOURCE_FOLDER "/../support/guests/frameworks.py");
}

CASE(planners_in_python, POOL, .env = {"SIM_DEVICES=2"},
     .each = {"SCENE=accelerate_plans_with_the_host_behind_the_last_card",
              "SCENE=accelerate_plans_as_bare_without_fit"}) {
  run_scene(SOURCE_FOLDER "/../support/guests/frameworks.py");
}

CASE(caches_in_python, POOL,
     .each = {"SCENE=the_profiler_hears_of_every_tensor",
              "SCENE=fragmentation_is_covered_with_one_line", "SCENE=tensors_that_do_not_fit_fail",
              "SCENE=sums_that_differ_get_no_cover", "SCENE=a_users_setting_is_kept",
              "SCENE=settings_that_cannot_be_read_are_kept",
              "SCENE=an_unknown_version_keeps_its_settings",
              "SCENE=cupy_gets_the_error_that_it_is_ready_for",
              "SCENE=cupy_gets_host_pages_only_if_its_arrays_fit",
              "SCENE=fft_plans_are_cleared_on_the_asking_thread"}) {
  run_scene(SOURCE_FOLDER "/../support/guests/caches.py");
}

CASE(searches_in_python, POOL, .env = {"SIM_PARAMETERS=1", "SIM_EAGER=1"},
     .each = {"SCENE=a_search_that_runs_past_the_card_is_noticed",
              "SCENE=a_job_that_is_simply_too_large_is_no_search"}) {
  run_scene(SOURCE_FOLDER "/../support/guests/caches.py");
}

CASE(retries_in_python, POOL,
     .each = {"SCENE=an_idle_neighbour_empties_its_cache",
              "SCENE=a_waiter_is_told_of_an_idle_cache",
              "SCENE=a_job_under_fit_is_told_of_an_idle_cache",
              "SCENE=any_other_job_leaves_an_idle_cache_alone",
              "SCENE=a_private_pool_gets_every_step_at_once",
              "SCENE=the_last_try_lasts_for_all_of_a_tensors_pages",
              "SCENE=pages_not_yet_mapped_are_not_stranded",
              "SCENE=a_retry_that_never_comes_is_explained",
              "SCENE=room_that_the_driver_keeps_back_is_a_shortfall",
              "SCENE=a_late_explanation_has_the_shortfall_of_its_time",
              "SCENE=shrinking_requests_share_one_wait",
              "SCENE=shrinking_that_ends_badly_is_explained"}) {
  run_scene(SOURCE_FOLDER "/../support/guests/caches.py");
}
