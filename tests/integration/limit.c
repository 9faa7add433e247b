/* GPUSHIM_LIMIT: one budget for each device, over every kind of allocation. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/kinds.h"

#include <pthread.h>
#include <stdatomic.h>

#define LIMIT (8 * GIB)
#define LIMITED "GPUSHIM_LIMIT=8G"

static size_t free_of(size_t expected_total) {
  size_t available = 0;
  size_t total = 0;
  OK(cuMemGetInfo(&available, &total));
  EQUAL(total, expected_total);
  OK(cuDeviceTotalMem(&total, 0));
  EQUAL(total, expected_total);
  return available;
}

CASE(a_limit_may_be_typed_loosely, POOL,
     .each = {LIMITED, "GPUSHIM_LIMIT=8g", "GPUSHIM_LIMIT=8GB", "GPUSHIM_LIMIT=8 GiB",
              "GPUSHIM_LIMIT=8Gi", "GPUSHIM_LIMIT=8192M", "GPUSHIM_LIMIT=50%",
              "GPUSHIM_LIMIT=8589934592", "GPUSHIM_LIMIT= \"8.0G\" \r"}) {
  start();
  EQUAL(free_of(LIMIT), LIMIT);
}

CASE(a_bad_limit_is_quoted_and_ignored, POOL, .says = "\" is not valid: ",
     .each = {"GPUSHIM_LIMIT=8", "GPUSHIM_LIMIT=1,5G", "GPUSHIM_LIMIT=-1G", "GPUSHIM_LIMIT=101%",
              "GPUSHIM_LIMIT=99999999999T"}) {
  start();
  EQUAL(free_of(CARD), CARD);
}

CASE(a_limit_above_the_card_changes_nothing, POOL, .env = {"GPUSHIM_LIMIT=1T"}) {
  start();
  EQUAL(free_of(CARD), CARD);
  allocate(CARD);
}

CASE(the_limit_shows_before_any_context, PRELOADED, .env = {LIMITED}) {
  size_t total = 0;
  OK(cuInit(0));
  OK(cuDeviceTotalMem(&total, 0));
  EQUAL(total, LIMIT);
}

CASE(every_kind_draws_on_one_budget, POOL | RESCUE, .env = {LIMITED}, .talks = true, EVERY_KIND) {
  struct piece held;
  struct piece refused;
  CUdeviceptr block = 0;
  start();
  allocate(3 * GIB);
  OK(piece_take(&held, 3 * GIB));
  EQUAL(free_of(LIMIT), 2 * GIB);
  EQUAL(counters().live, 6 * GIB);
  REFUSED(piece_take(&refused, 3 * GIB), OUT_OF_MEMORY);
  REFUSED(cuMemAlloc(&block, 3 * GIB), OUT_OF_MEMORY);
  REFUSED(cuMemAllocAsync(&block, 3 * GIB, NULL), OUT_OF_MEMORY);
  AT_LEAST(logged("the limit of 8.0 GiB refused the call"), 1);
  EQUAL(free_of(LIMIT), 2 * GIB);
  piece_give(&held);
  OK(cuCtxSynchronize());
  allocate(5 * GIB);
  EQUAL(counters().peak_held, LIMIT);
  AT_MOST(taken_from(0), LIMIT);
}

CASE(the_limit_runs_the_ladder_for_every_kind, POOL, .env = {LIMITED}, .talks = true, EVERY_KIND) {
  struct piece piece;
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(7 * GIB, stream);
  OK(sim_timed(stream, block, 7 * GIB, 50));
  OK(cuMemFreeAsync(block, stream));
  OK(piece_take(&piece, 6 * GIB));
  AT_MOST(taken_from(0), LIMIT);
  EQUAL(counters().failures, 0);
}

CASE(a_queued_free_of_the_drivers_counts_until_it_retires, PRELOADED, .env = {LIMITED},
     .says = "rescued") {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate(7 * GIB);
  OK(sim_parked(stream, block, GIB, GATE));
  OK(cuMemFreeAsync(block, stream));
  open_when_awaited(GATE);
  allocate(7 * GIB);
  AT_MOST(taken_from(0), LIMIT);
}

CASE(a_refusal_by_the_driver_is_refunded, POOL, .env = {LIMITED}, EVERY_KIND) {
  struct piece piece;
  start();
  OK(piece_take(&piece, 2 * MIB));
  size_t before = free_of(LIMIT);
  sim_fail(NULL, 1, true, CUDA_ERROR_ECC_UNCORRECTABLE);
  EXPECT(piece_take(&piece, 2 * GIB) != CUDA_SUCCESS);
  sim_fail(NULL, 0, false, CUDA_SUCCESS);
  EQUAL(free_of(LIMIT), before);
}

CASE(each_device_has_its_own_budget, PRELOADED, .env = {LIMITED, "SIM_DEVICES=2"},
     .says = "out of memory on device 1", BOTH_STORES) {
  CUdeviceptr block = 0;
  for (CUdevice device = 0; device < 2; device++) {
    use_device(device);
    take(LIMIT, NULL);
  }
  REFUSED(try_take(&block, GIB, NULL), OUT_OF_MEMORY);
}

CASE(a_context_takes_its_share_along, PRELOADED, .env = {LIMITED},
     .each = {"KIND=plain", "KIND=pitched", "KIND=array"}) {
  struct piece piece;
  start();
  OK(piece_take(&piece, 3 * GIB));
  OK(cuDevicePrimaryCtxReset(0));
  start();
  EQUAL(free_of(LIMIT), LIMIT);
}

CASE(managed_memory_and_modules_are_not_counted, POOL, .env = {"GPUSHIM_LIMIT=64M"}) {
  CUdeviceptr managed = 0;
  CUmodule module = NULL;
  start();
  OK(cuMemAllocManaged(&managed, 128 * MIB, CU_MEM_ATTACH_GLOBAL));
  OK(cuModuleLoadData(&module, SIM_IMAGE "1G"));
  allocate(64 * MIB);
  OK(cuMemFree(managed));
}

CASE(small_blocks_count_by_the_drivers_pages, POOL | RESCUE, .env = {"GPUSHIM_LIMIT=64M"},
     .talks = true, .each = {"KIND=plain", "KIND=pitched"}) {
  static const size_t rows[] = {1075, 680, 100};
  for (size_t i = 0; i < COUNT(rows); i++) {
    size_t count = 0;
    size_t pitch = 0;
    CUdeviceptr block = 0;
    start();
    while ((setting_is("KIND", "plain")
                ? cuMemAlloc(&block, rows[i] * KIB)
                : cuMemAllocPitch(&block, &pitch, KIB, rows[i], 4)) == CUDA_SUCCESS)
      count++;
    EQUAL(count, 32 * (2 * KIB / rows[i]));
    EQUAL(taken_from(0), 64 * MIB);
    EQUAL(free_of(64 * MIB), 0);
    OK(cuDevicePrimaryCtxReset(0));
  }
}

static atomic_size_t granted;

static void *take_until_refused(void *context) {
  OK(cuCtxSetCurrent(context));
  for (struct piece piece; piece_take(&piece, 64 * MIB) == CUDA_SUCCESS;) granted += piece.bytes;
  return NULL;
}

CASE(racing_threads_stay_within_the_limit, POOL | RESCUE, .env = {LIMITED}, .talks = true,
     .each = {"KIND=plain", "KIND=ordered", "KIND=pages"}) {
  pthread_t threads[4];
  CUcontext context = start();
  for (size_t i = 0; i < COUNT(threads); i++)
    EXPECT(pthread_create(&threads[i], NULL, take_until_refused, context) == 0);
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  EQUAL(granted, LIMIT);
}

CASE(what_an_odd_limit_reports_free_can_be_had, PRELOADED, .env = {"GPUSHIM_LIMIT=33%"},
     BOTH_STORES) {
  start();
  take(free_of(CARD * 33 / 100), NULL);
}

CASE(a_refusal_for_rounding_is_put_down_to_the_limit, POOL, .env = {"GPUSHIM_LIMIT=101M"},
     .says = "refused the call") {
  CUdeviceptr block = 0;
  start();
  REFUSED(cuMemAlloc(&block, 101 * MIB), OUT_OF_MEMORY);
}

CASE(a_refusal_for_the_drivers_pending_block_is_too, RESCUE,
     .env = {LIMITED, "GPUSHIM_DRAIN_TIMEOUT=20ms"}, .says = "refused the call") {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(LIMIT, stream);
  OK(sim_parked(stream, block, LIMIT, GATE));
  OK(cuMemFreeAsync(block, stream));
  REFUSED(cuMemAlloc(&block, GIB), OUT_OF_MEMORY);
  EQUAL(logged("others:  0 B"), 1);
  sim_open(GATE);
}

CASE(the_pool_of_a_device_not_used_yet_has_the_limit, PRELOADED, .env = {LIMITED, "SIM_DEVICES=2"},
     .talks = true) {
  CUdeviceptr block = 0;
  start();
  REFUSED(cuMemAllocFromPoolAsync(&block, LIMIT + GIB, default_pool(1), NULL), OUT_OF_MEMORY);
  OK(cuMemAllocFromPoolAsync(&block, LIMIT, default_pool(1), NULL));
}
