#include "tests/unit/sim/card.h"
#include <unistd.h>

void gives(const char *file, int line, const char *call, CUresult expected, CUresult code) {
  /* Criterion reports even an assertion that holds, which a forked child must not do. */
  if (code != expected)
    cr_assert_fail("%s:%d: %s gave %d, not %d", file, line, call, (int)code, (int)expected);
}

CUcontext open_card(void) {
  CUcontext context = NULL;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  return context;
}

CUcontext new_context(void) {
  CUcontext context = NULL;
#if CUDA_VERSION >= 13000
  OK(cuCtxCreate(&context, NULL, 0, 0));
#else
  OK(cuCtxCreate(&context, 0, 0));
#endif
  return context;
}

CUstream new_stream(void) {
  CUstream stream = NULL;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent new_event(void) {
  CUevent event = NULL;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

CUmemoryPool default_pool(void) {
  CUmemoryPool pool = NULL;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  return pool;
}

CUmemoryPool new_pool(void) {
  CUmemoryPool pool = NULL;
  OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location.type = CU_MEM_LOCATION_TYPE_DEVICE}));
  return pool;
}

uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  OK(cuMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

CUdeviceptr plain(size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, size));
  return address;
}

CUdeviceptr ordered(size_t size, CUstream stream) {
  CUdeviceptr address = 0;
  OK(cuMemAllocAsync(&address, size, stream));
  return address;
}

CUdeviceptr reserve(size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAddressReserve(&address, size, 0, 0, 0));
  return address;
}

CUmemAllocationProp page_properties(int location) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location.type = (CUmemLocationType)location};
}

CUmemGenericAllocationHandle new_page(int location) {
  CUmemGenericAllocationHandle page = 0;
  CUmemAllocationProp properties = page_properties(location);
  OK(cuMemCreate(&page, PAGE, &properties, 0));
  return page;
}

void map(CUdeviceptr address, CUmemGenericAllocationHandle page) {
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  OK(cuMemMap(address, PAGE, 0, page, 0));
  OK(cuMemSetAccess(address, PAGE, &access, 1));
}

size_t taken(void) { return sim_total_bytes(0) - sim_free_bytes(0); }

pthread_t start_thread(void *(*function)(void *), void *argument) {
  pthread_t thread = 0;
  cr_assert_eq(pthread_create(&thread, NULL, function, argument), 0);
  return thread;
}

void on_thread(void *(*function)(void *), void *argument) {
  pthread_join(start_thread(function, argument), NULL);
}

void await_blocked_threads(size_t count) {
  for (int i = 0; i < 20000 && sim_blocked_threads() != count; i++) usleep(1000);
  cr_assert_eq(sim_blocked_threads(), count);
}
