/* The steps that the cases' CUDA programs have in common. A step that fails ends the run.
 *
 * To show that a call does not wait, a case parks work behind a gate that stays closed. */
#pragma once

#include "tests/support/harness/case.h"
#include "tests/support/sim/sim.h"

/* The card, unless the case sets SIM_MEMORY. */
#define CARD (16 * GIB)
#define IDLE_ALLOWANCE (CARD / 20)

enum { GATE = 1, OTHER_GATE = 2 };

void check_code(const char *where, const char *call, CUresult code, CUresult expected);
#define OK(call) check_code(HERE, #call, call, CUDA_SUCCESS)
#define REFUSED(call, error) check_code(HERE, #call, call, CUDA_ERROR_##error)

/* A call that works only under gpushim. Without it, the run passes here if memory runs out. */
void check_rescued(const char *where, const char *call, CUresult code);
#define RESCUED(call) check_rescued(HERE, #call, call)

/* Makes the primary context of the device current. */
CUcontext use_device(CUdevice device);
/* The same for device 0. */
CUcontext start(void);
/* Non-blocking. */
CUstream new_stream(void);
CUmemoryPool default_pool(CUdevice device);
/* A cap of 0 is none. */
CUmemoryPool new_pool(CUmemAllocationHandleType handle_types, size_t cap);
uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);
void set_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, uint64_t value);
uint64_t pointer_attribute(CUdeviceptr address, CUpointer_attribute attribute);
CUmemAllocationProp device_pages(void);

/* With BOTH_STORES a case runs twice, and take() and give() are plain or stream-ordered calls. */
#define BOTH_STORES .each = {"STORE=cache", "STORE=arena"}
bool in_arena(void);
CUresult try_take(CUdeviceptr *address, size_t bytes, CUstream stream);
CUresult try_give(CUdeviceptr address, CUstream stream);
#define give(address, stream) OK(try_give(address, stream))

CUdeviceptr allocate_at(const char *where, bool ordered, size_t bytes, CUstream stream);
#define allocate(bytes) allocate_at(HERE, false, bytes, NULL)
#define allocate_on(bytes, stream) allocate_at(HERE, true, bytes, stream)
#define take(bytes, stream) allocate_at(HERE, in_arena(), bytes, stream)

/* Queues a write and a check of the whole block. The driver aborts if that races with other such
 * work on the same bytes. */
void use(CUdeviceptr address, size_t bytes, CUstream stream);
/* Waits for the stream. The driver aborts if a byte differs. */
void expect_bytes(CUdeviceptr address, size_t bytes, uint8_t value, CUstream stream);

/* What the card has given out, and what the program is told is free. */
size_t taken_from(CUdevice device);
size_t reported_free(void);

/* Returns once another thread waits for the card: it is blocked in the driver, or keeps polling. */
void await_a_waiter(void);
/* A thread opens the gate then, so it is closed when the next wait begins, however late that is. */
void open_when_awaited(uint32_t gate);

/* A card full of 1 GiB temporaries between 1 MiB survivors, all stream-ordered. */
struct crowd {
  CUstream stream;
  size_t pairs;
  CUdeviceptr temporaries[80], survivors[80];
};
struct crowd crowd_card(CUstream stream);
/* Frees temporaries `first` to `end` behind work that is parked at `gate`. */
void free_behind(const struct crowd *crowd, size_t first, size_t end, uint32_t gate);
/* Both steps, behind a gate that opens only while the caller's next request is waiting. */
struct crowd crowd_with_pending_frees(CUstream stream);
void expect_survivors(const struct crowd *crowd);

/* Symbols that some of the supported headers hide or lack. */
CUresult context_create(CUcontext *, unsigned, CUdevice) __asm__("cuCtxCreate_v2");
CUresult green_create(void **, void *, CUdevice, unsigned) __asm__("cuGreenCtxCreate");
CUresult green_destroy(void *) __asm__("cuGreenCtxDestroy");
CUresult green_as_context(CUcontext *, void *) __asm__("cuCtxFromGreenCtx");
CUresult capture_to_graph(CUstream, CUgraph, const CUgraphNode *, const void *, size_t,
                          CUstreamCaptureMode) __asm__("cuStreamBeginCaptureToGraph");
CUresult multicast_bind_memory(CUmemGenericAllocationHandle, size_t, CUmemGenericAllocationHandle,
                               size_t, size_t, unsigned long long) __asm__("cuMulticastBindMem");
