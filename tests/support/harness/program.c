#include "tests/support/harness/program.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* More queries than a call makes unless it drains. */
enum { POLLS_OF_A_WAITER = 100 };

static const char *name_of(CUresult code) {
  const char *name = NULL;
  return cuGetErrorName(code, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

void check_code(const char *where, const char *call, CUresult code, CUresult expected) {
  if (code != expected)
    fail(where, "%s gave %s (%d), expected %s", call, name_of(code), (int)code, name_of(expected));
}

void check_rescued(const char *where, const char *call, CUresult code) {
  check_code(where, call, code, running(PRELOADED) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
  if (code != CUDA_SUCCESS) _Exit(EXIT_SUCCESS);
}

CUcontext use_device(CUdevice device) {
  CUcontext context = NULL;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

CUcontext start(void) { return use_device(0); }

CUstream new_stream(void) {
  CUstream stream = NULL;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUmemoryPool default_pool(CUdevice device) {
  CUmemoryPool pool = NULL;
  OK(cuDeviceGetDefaultMemPool(&pool, device));
  return pool;
}

CUmemoryPool new_pool(CUmemAllocationHandleType handle_types, size_t cap) {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .handleTypes = handle_types,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  /* The field maxSize, where the CUDA 12.0 headers have reserved bytes. */
  size_t offset = offsetof(CUmemPoolProps, win32SecurityAttributes) + sizeof(void *);
  memcpy((char *)&properties + offset, &cap, sizeof cap);
  CUmemoryPool pool = NULL;
  OK(cuMemPoolCreate(&pool, &properties));
  return pool;
}

uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  uint64_t value = 0;
  OK(cuMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

void set_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, uint64_t value) {
  OK(cuMemPoolSetAttribute(pool, attribute, &value));
}

uint64_t pointer_attribute(CUdeviceptr address, CUpointer_attribute attribute) {
  uint64_t single = 0;
  uint64_t plural = 0;
  OK(cuPointerGetAttribute(&single, attribute, address));
  OK(cuPointerGetAttributes(1, &attribute, (void *[]){&plural}, address));
  if (single != plural) fail(HERE, "the two queries disagree on attribute %d", (int)attribute);
  return single;
}

CUmemAllocationProp device_pages(void) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
}

bool in_arena(void) { return setting_is("STORE", "arena"); }

CUresult try_take(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return in_arena() ? cuMemAllocAsync(address, bytes, stream) : cuMemAlloc(address, bytes);
}

CUresult try_give(CUdeviceptr address, CUstream stream) {
  return in_arena() ? cuMemFreeAsync(address, stream) : cuMemFree(address);
}

CUdeviceptr allocate_at(const char *where, bool ordered, size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  check_code(where, "the allocation",
             ordered ? cuMemAllocAsync(&address, bytes, stream) : cuMemAlloc(&address, bytes),
             CUDA_SUCCESS);
  if (!address || address % 512) fail(where, "the block is at %#llx", address);
  return address;
}

void use(CUdeviceptr address, size_t bytes, CUstream stream) {
  static _Atomic uint64_t owners;
  uint64_t owner = ++owners;
  OK(sim_paint(stream, address, bytes, (uint8_t)owner, owner));
  OK(sim_check(stream, address, bytes, (uint8_t)owner, owner));
}

void expect_bytes(CUdeviceptr address, size_t bytes, uint8_t value, CUstream stream) {
  OK(sim_check(stream, address, bytes, value, 0));
  OK(cuStreamSynchronize(stream));
}

size_t taken_from(CUdevice device) { return sim_total_bytes(device) - sim_free_bytes(device); }

size_t reported_free(void) {
  size_t available = 0;
  size_t total = 0;
  OK(cuMemGetInfo(&available, &total));
  EQUAL(total, sim_total_bytes(0));
  return available;
}

void await_a_waiter(void) {
  uint64_t before = sim_calls("cuEventQuery");
  while (!sim_blocked_threads() && sim_calls("cuEventQuery") - before < POLLS_OF_A_WAITER)
    sleep_ms(2);
}

static void *open_gate(void *gate) {
  await_a_waiter();
  sim_open((uint32_t)(uintptr_t)gate);
  return NULL;
}

void open_when_awaited(uint32_t gate) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, open_gate, (void *)(uintptr_t)gate) == 0);
  pthread_detach(thread);
}

struct crowd crowd_card(CUstream stream) {
  struct crowd crowd = {.stream = stream};
  for (; reported_free() > GIB + GIB / 2; crowd.pairs++) {
    EXPECT(crowd.pairs < COUNT(crowd.survivors));
    crowd.temporaries[crowd.pairs] = allocate_on(GIB, stream);
    crowd.survivors[crowd.pairs] = allocate_on(MIB, stream);
    OK(sim_paint(stream, crowd.survivors[crowd.pairs], MIB, (uint8_t)crowd.pairs, 0));
  }
  OK(cuStreamSynchronize(stream));
  return crowd;
}

void free_behind(const struct crowd *crowd, size_t first, size_t end, uint32_t gate) {
  for (size_t i = first; i < end; i++)
    OK(sim_launch(crowd->stream, (sim_work){.address = crowd->temporaries[i],
                                            .bytes = GIB,
                                            .owner = UINT64_MAX - i,
                                            .gate = gate}));
  for (size_t i = first; i < end; i++) OK(cuMemFreeAsync(crowd->temporaries[i], crowd->stream));
}

struct crowd crowd_with_pending_frees(CUstream stream) {
  struct crowd crowd = crowd_card(stream);
  free_behind(&crowd, 0, crowd.pairs, GATE);
  if (running(PRELOADED)) open_when_awaited(GATE);
  return crowd;
}

void expect_survivors(const struct crowd *crowd) {
  for (size_t i = 0; i < crowd->pairs; i++)
    expect_bytes(crowd->survivors[i], MIB, (uint8_t)i, crowd->stream);
}
