/* Programs that size themselves from what the driver reports. */
#include "tests/support/harness/program.h"

#include <stdlib.h>

static void leave_idle_memory(CUstream stream) {
  OK(cuMemFree(allocate(100 * MIB)));
  OK(cuMemFreeAsync(allocate_on(200 * MIB, stream), stream));
  OK(cuStreamSynchronize(stream));
}

CASE(idle_bytes_count_as_free, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  EQUAL(reported_free(), CARD);
  leave_idle_memory(new_stream());
  EQUAL(reported_free(), CARD);
}

CASE(pending_bytes_count_as_used, ALWAYS) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(4 * GIB, stream);
  OK(sim_parked(stream, block, GIB, GATE));
  OK(cuMemFreeAsync(block, stream));
  size_t bytes = reported_free();
  BETWEEN(bytes, CARD - 4 * GIB - 128 * MIB, CARD - 4 * GIB);
  allocate(bytes);
}

CASE(a_free_counts_as_soon_as_it_has_retired, ALWAYS, .each = {"SIZE=small", "SIZE=large"}) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(setting_is("SIZE", "small") ? MIB : 100 * MIB, stream);
  use(block, MIB, stream);
  OK(cuMemFreeAsync(block, stream));
  OK(cuStreamSynchronize(stream));
  EQUAL(reported_free(), CARD);
}

CASE(idle_small_blocks_count_by_their_pages_and_stay, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  static CUdeviceptr blocks[4096];
  start();
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = allocate(4 * KIB);
  for (size_t i = 1; i < COUNT(blocks); i++) OK(cuMemFree(blocks[i]));
  sim_reset_calls();
  EQUAL(reported_free(), CARD - 2 * MIB);
  EQUAL(sim_calls("cuMemFree") + sim_calls("cuMemFreeAsync"), 0);
  allocate(CARD - 2 * MIB);
}

CASE(live_bytes_do_not_count_as_free, ALWAYS, BOTH_STORES) {
  start();
  take(GIB, NULL);
  BETWEEN(reported_free(), CARD - GIB - 128 * MIB, CARD - GIB);
}

CASE(all_that_is_reported_can_be_taken, ALWAYS, .talks = true, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  allocate(96 * MIB);
  leave_idle_memory(stream);
  size_t bytes = reported_free();
  AT_LEAST(bytes, CARD - 128 * MIB);
  use(take(bytes, stream), bytes, stream);
  OK(cuStreamSynchronize(stream));
}

CASE(a_tensor_has_four_billion_elements, ALWAYS, .env = {"SIM_MEMORY=80G"}, BOTH_STORES) {
  const size_t bytes = ((size_t)1 << 32) * sizeof(double);
  size_t size = 0;
  start();
  CUdeviceptr block = take(bytes, NULL);
  use(block, bytes, NULL);
  OK(cuMemGetAddressRange(NULL, &size, block + bytes - 1));
  EQUAL(size, bytes);
  give(block, NULL);
  OK(cuCtxSynchronize());
}

static void fill_with_tiles(void) {
  const char *setting = getenv("TILE");
  EXPECT(setting);
  size_t tile = strtoull(setting, NULL, 10);
  size_t filled = 0;
  CUdeviceptr block = 0;
  start();
  size_t available = reported_free();
  while (try_take(&block, tile, NULL) == CUDA_SUCCESS) filled += tile;
  AT_LEAST(filled, available / 100 * 97);
}

CASE(odd_stream_ordered_tiles_fill_the_card, BARE | POOL, .talks = true, .env = {"STORE=arena"},
     .each = {"TILE=1100003", "TILE=2200001", "TILE=5300007", "TILE=17000001", "TILE=34000003",
              "TILE=135000001", "TILE=300000007"}) {
  fill_with_tiles();
}

/* The driver itself rounds a plain block up to 2 MiB, so small tiles would miss the mark bare. */
CASE(odd_plain_tiles_fill_the_card, BARE | POOL, .talks = true,
     .each = {"TILE=68000001", "TILE=135000001", "TILE=300000007"}) {
  fill_with_tiles();
}

CASE(pool_attributes_count_our_blocks, ALWAYS, .each = {"POOL=default", "POOL=created"}) {
  CUdeviceptr blocks[2];
  start();
  CUmemoryPool pool =
      setting_is("POOL", "default") ? default_pool(0) : new_pool(CU_MEM_HANDLE_TYPE_NONE, 0);
  OK(cuMemAllocFromPoolAsync(&blocks[0], 100 * MIB, pool, NULL));
  OK(cuMemAllocFromPoolAsync(&blocks[1], 50 * MIB, pool, NULL));
  allocate(10 * MIB);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 150 * MIB);
  BETWEEN(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 150 * MIB, 300 * MIB);
  OK(cuMemFreeAsync(blocks[0], NULL));
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 50 * MIB);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 150 * MIB);
  AT_LEAST(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 150 * MIB);

  OK(cuCtxSynchronize());
  REFUSED(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &(uint64_t){1}),
          INVALID_VALUE);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 150 * MIB);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 50 * MIB);
  BETWEEN(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 50 * MIB, 149 * MIB);
}

/* PyTorch adds a pool's reserved but unused bytes to what cuMemGetInfo reports. */
CASE(no_byte_is_counted_twice, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  CUmemoryPool pool = default_pool(0);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
  allocate_on(GIB, NULL);
  OK(cuMemFreeAsync(allocate_on(4 * GIB, NULL), NULL));
  OK(cuCtxSynchronize());
  uint64_t unused = pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) -
                    pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  BETWEEN(reported_free() + unused, CARD - GIB - 128 * MIB, CARD - GIB);
}

CASE(a_trim_gives_pages_back, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  CUmemoryPool pool = default_pool(0);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
  OK(cuMemFreeAsync(allocate_on(4 * GIB, NULL), NULL));
  OK(cuCtxSynchronize());
  OK(cuMemPoolTrimTo(pool, GIB));
  BETWEEN(taken_from(0), GIB - 128 * MIB, GIB + 128 * MIB);
  OK(cuMemPoolTrimTo(pool, 0));
  EQUAL(taken_from(0), 0);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

CASE(a_trim_leaves_pending_pages_and_does_not_wait, ALWAYS) {
  start();
  CUdeviceptr block = allocate_on(GIB, NULL);
  OK(sim_parked(NULL, block, GIB, GATE));
  OK(cuMemFreeAsync(block, NULL));
  OK(cuMemPoolTrimTo(default_pool(0), 0));
  AT_LEAST(taken_from(0), GIB);
}

CASE(a_larger_card_is_shown_and_can_be_filled, POOL, .env = {"GPUSHIM_CARD=17G"}, .talks = true) {
  size_t total = 0, free_bytes = 0;
  OK(cuInit(0));
  OK(cuDeviceTotalMem(&total, 0));
  EQUAL(total, 17 * GIB);
  start();
  OK(cuMemGetInfo(&free_bytes, &total));
  EQUAL(total, 17 * GIB);
  EQUAL(free_bytes, 17 * GIB);
  allocate(10 * GIB);
  OK(cuMemGetInfo(&free_bytes, &total));
  EQUAL(free_bytes, 7 * GIB);
  allocate(6 * GIB + 512 * MIB);
  OK(cuMemGetInfo(&free_bytes, &total));
  EQUAL(free_bytes, 512 * MIB);
}

CASE(a_card_that_the_host_cannot_back_is_refused, POOL,
     .env = {"GPUSHIM_CARD=18G", "GPUSHIM_SPILL=1G"}, .says = "the largest is --card 17G") {
  start();
  EQUAL(reported_free(), CARD);
}

CASE(a_card_is_not_shown_smaller, POOL, .env = {"GPUSHIM_CARD=8G"}, .says = "GPUSHIM_LIMIT makes") {
  start();
  EQUAL(reported_free(), CARD);
}
