/* How much memory things take, when it comes back, and when the card refuses. */
#include "tests/unit/sim/card.h"

/* Fills the card with pairs, and frees the big ones behind a parked kernel. */
static void fill_and_free(CUstream stream, size_t big) {
  static CUdeviceptr blocks[4096];
  size_t count = 0;
  CUdeviceptr small = 0;
  while (!cuMemAllocAsync(&blocks[count], big, stream)) {
    count++;
    if (cuMemAllocAsync(&small, MIB, stream)) break;
  }
  OK(sim_parked(stream, blocks[0], big, GATE));
  for (size_t i = 0; i < count; i++) OK(cuMemFreeAsync(blocks[i], stream));
}

static void every_consumer_gives(CUresult code, CUstream stream) {
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  CUarray array = NULL;
  CUmemAllocationProp properties = page_properties(CU_MEM_LOCATION_TYPE_DEVICE);
  CUDA_ARRAY_DESCRIPTOR shape = {65536, 32768, CU_AD_FORMAT_FLOAT, 1};
  GIVES(code, cuMemAlloc(&address, 8 * GIB));
  GIVES(code, cuMemAllocAsync(&address, 8 * GIB, stream));
  GIVES(code, cuMemAllocAsync(&address, 8 * GIB, new_stream()));
  GIVES(code, cuMemAllocFromPoolAsync(&address, 8 * GIB, new_pool(), stream));
  GIVES(code, cuMemCreate(&handle, 8 * GIB, &properties, 0));
  GIVES(code, cuArrayCreate(&array, &shape));
  GIVES(code, cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 32768));
  GIVES(code, sim_launch(stream, (sim_work){.stack_bytes = 65536}));
}

Test(memory, pending_frees_serve_nobody_until_a_synchronise) {
  open_card();
  CUstream stream = new_stream();
  fill_and_free(stream, GIB);
  every_consumer_gives(CUDA_ERROR_OUT_OF_MEMORY, stream);
  cuuint64_t everything = UINT64_MAX;
  OK(cuMemPoolSetAttribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
  sim_open(GATE);
  OK(cuCtxSynchronize());
  cr_assert_gt(taken(), 78 * GIB);
  every_consumer_gives(CUDA_SUCCESS, stream);
}

Test(memory, small_survivors_pin_a_pool) {
  open_card();
  CUstream stream = new_stream();
  fill_and_free(stream, 24 * MIB);
  sim_open(GATE);
  OK(cuCtxSynchronize());
  cr_assert_lt(pool_attribute(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 4 * GIB);
  every_consumer_gives(CUDA_ERROR_OUT_OF_MEMORY, stream);
}

Test(memory, plain_blocks_round_as_on_an_h100) {
  static const size_t rows[][3] = {/* size, MiB for 32 of them, MiB more for 32 blocks of 256 KiB */
                                   {MIB / 2 + 512, 22, 6}, {MIB, 32, 8},         {MIB + 512, 64, 0},
                                   {3 * MIB / 2, 64, 0},   {PAGE + 512, 128, 8}, {3 * MIB, 128, 8},
                                   {5 * MIB + 77, 192, 8}};
  open_card();
  for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
    CUdeviceptr blocks[64];
    for (size_t i = 0; i < 32; i++) blocks[i] = plain(rows[row][0]);
    cr_assert_eq(taken(), rows[row][1] * MIB, "size %zu", rows[row][0]);
    for (size_t i = 32; i < 64; i++) blocks[i] = plain(MIB / 4);
    cr_assert_eq(taken(), (rows[row][1] + rows[row][2]) * MIB, "size %zu", rows[row][0]);
    for (size_t i = 0; i < 64; i++) OK(cuMemFree(blocks[i]));
    cr_assert_eq(taken(), 0);
  }
}

Test(memory, edge_sizes) {
  open_card();
  CUdeviceptr address = 7;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(&address, 0));
  OK(cuMemAllocAsync(&address, 0, NULL));
  cr_assert_eq(address, 0);
  address = 7;
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&address, SIZE_MAX));
  cr_assert_eq(address, 0);
  address = 7;
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&address, SIZE_MAX, NULL));
  cr_assert_eq(address, 0);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&address, 100 * GIB, NULL));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocAsync(NULL, 0, NULL));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocFromPoolAsync(&address, 64, NULL, NULL));
  cr_assert_eq(taken(), 0);
  size_t pitch = 0;
  cr_assert_eq(plain(1) % 512 + plain(1) % 512, 0);
  OK(cuMemAllocPitch(&address, &pitch, 513, 3, 4));
  cr_assert_eq(pitch, 1024);
}

Test(memory, wrong_frees_and_overruns_are_invalid_values) {
  open_card();
  OK(cuMemFree(0));
  OK(cuMemFreeAsync(0, NULL));
  const CUdeviceptr blocks[] = {plain(5000), ordered(5000, NULL)};
  for (size_t i = 0; i < 2; i++) {
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(blocks[i] + 512));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(blocks[i] + 512, NULL));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD8(blocks[i], 0, 5001));
    OK(sim_check(NULL, blocks[i], 5000, SIM_DIRTY, 0));
    OK(cuMemFreeAsync(blocks[i], NULL));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(blocks[i], NULL));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(blocks[i]));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD8(blocks[i], 0, 8));
  }
  OK(cuCtxSynchronize());
}

Test(memory, a_pool_counts_requested_bytes_until_the_free_call) {
  open_card();
  CUmemoryPool pool = default_pool();
  ordered(164, NULL);
  CUdeviceptr block = ordered(5000, NULL);
  cr_assert_eq(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 5164);
  cr_assert_eq(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 32 * MIB);
  OK(sim_kernel(NULL, block, 5000));
  OK(cuMemFreeAsync(block, NULL));
  cr_assert_eq(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 164);
  cr_assert_eq(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 5164);
  cuuint64_t value = 5;
  GIVES(CUDA_ERROR_INVALID_VALUE,
        cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &value));
  value = 0;
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &value));
  cr_assert_eq(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 164);
}

Test(memory, a_pool_releases_at_a_synchronise_or_a_plain_free_of_its_block) {
  open_card();
  CUstream stream = new_stream();
  CUevent event = new_event();
  OK(cuMemFree(ordered(GIB, stream)));
  cr_assert_eq(taken(), 0);
  OK(cuMemFreeAsync(ordered(GIB, stream), stream));
  OK(cuEventRecord(event, stream));
  OK(cuEventQuery(event));
  OK(cuMemPoolTrimTo(default_pool(), 0));
  OK(cuMemFree(plain(64)));
  cr_assert_eq(taken(), GIB);
  OK(cuEventSynchronize(event));
  cr_assert_eq(taken(), 0);
}

Test(memory, a_destroyed_pool_lasts_as_long_as_its_blocks) {
  open_card();
  CUmemoryPool pool = new_pool();
  OK(cuDeviceSetMemPool(0, pool));
  CUdeviceptr block = ordered(5000, NULL);
  OK(cuMemPoolDestroy(pool));
  CUmemoryPool named = NULL;
  OK(cuPointerGetAttribute(&named, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block));
  cr_assert_eq(named, pool);
  OK(cuDeviceGetMemPool(&named, 0));
  cr_assert_eq(named, default_pool());
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemPoolDestroy(named));
  OK(cuMemFreeAsync(block, NULL));
  OK(cuCtxSynchronize());
  cr_assert_eq(taken(), 0);
}

Test(memory, a_page_is_mapped_whole_and_at_any_number_of_addresses) {
  open_card();
  CUmemAllocationProp properties = page_properties(CU_MEM_LOCATION_TYPE_DEVICE);
  size_t granularity = 0;
  OK(cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  cr_assert_eq(granularity, PAGE);
  CUdeviceptr base = reserve(2048 * GIB);
  CUmemGenericAllocationHandle page = 0;
  OK(cuMemCreate(&page, 2 * PAGE, &properties, 0));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuMemMap(base, PAGE, 0, page, 0));
  OK(cuMemMap(base, 2 * PAGE, 0, page, 0));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemUnmap(base, PAGE));
  OK(cuMemUnmap(base, 2 * PAGE));
  OK(cuMemRelease(page));

  page = new_page(CU_MEM_LOCATION_TYPE_DEVICE);
  map(base, page);
  map(base + PAGE, page);
  OK(cuMemRelease(page));
  OK(sim_paint(NULL, base, PAGE, 7, 0));
  OK(sim_check(NULL, base + PAGE, PAGE, 7, 0));
  OK(cuCtxSynchronize());
  cr_assert_eq(taken(), PAGE);
  OK(cuMemUnmap(base, 2 * PAGE));
  cr_assert_eq(taken(), 0);
  OK(cuMemAddressFree(base, 2048 * GIB));
}

Test(memory, work_crosses_the_seams_between_device_and_host_pages) {
  open_card();
  CUdeviceptr base = reserve(3 * PAGE);
  map(base, new_page(CU_MEM_LOCATION_TYPE_DEVICE));
  map(base + PAGE, new_page(ON_HOST_NUMA));
  map(base + 2 * PAGE, new_page(ON_HOST));
  cr_assert_eq(sim_host_bytes(), 2 * PAGE);
  char text[7] = "";
  OK(cuMemsetD8(base, '-', 3 * PAGE));
  OK(sim_check(NULL, base, 3 * PAGE, '-', 0));
  OK(cuMemcpyHtoD(base + PAGE - 2, "seam", 4));
  OK(cuMemcpyDtoD(base + 2 * PAGE - 1, base + PAGE - 2, 4));
  OK(cuMemcpyDtoH(text, base + 2 * PAGE - 2, 6));
  cr_assert_str_eq(text, "-seam-");
}

Test(memory, a_graph_launch_or_module_load_can_be_retried) {
  open_card();
  CUstream stream = new_stream();
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  CUmodule module = NULL;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuMemFreeAsync(ordered(GIB, stream), stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CUdeviceptr everything = plain(sim_free_bytes(0));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuGraphLaunch(executable, stream));
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuModuleLoadData(&module, SIM_IMAGE "64M"));
  OK(cuMemFree(everything));
  OK(cuGraphLaunch(executable, stream));
  OK(cuModuleLoadData(&module, SIM_IMAGE "64M"));
  OK(cuDeviceGraphMemTrim(0));
  cr_assert_eq(taken(), 64 * MIB);
}

Test(memory, a_pool_reuses_a_block_behind_an_event) {
  open_card();
  CUstream freeing = new_stream();
  CUstream waiting = new_stream();
  CUevent freed = new_event();
  CUdeviceptr block = ordered(GIB, freeing);
  OK(sim_parked(freeing, block, GIB, GATE));
  OK(cuMemFreeAsync(block, freeing));
  OK(cuEventRecord(freed, freeing));
  cr_assert_neq(ordered(GIB, waiting), block);
  OK(cuStreamWaitEvent(waiting, freed, 0));
  cr_assert_eq(ordered(GIB, waiting), block);
}
