/* Short forms of driver calls that must succeed. Each test has a process of its own, so it may set
 * the driver's variables before it calls open_card(). */
#ifndef TESTS_SIM_TEST_CARD_H
#define TESTS_SIM_TEST_CARD_H

#include "tests/support/sim/sim.h"
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define PAGE (2 * MIB)
enum { GATE = 1, ON_HOST = 2, ON_HOST_NUMA = 3 };

#define GIVES(code, call) gives(__FILE__, __LINE__, #call, code, call)
#define OK(call) gives(__FILE__, __LINE__, #call, CUDA_SUCCESS, call)
void gives(const char *file, int line, const char *call, CUresult expected, CUresult code);

/* Makes the primary context of device 0 current. */
CUcontext open_card(void);
CUcontext new_context(void);
CUstream new_stream(void); /* non-blocking */
CUevent new_event(void);
CUmemoryPool default_pool(void);
CUmemoryPool new_pool(void);
uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);
CUdeviceptr plain(size_t size);
CUdeviceptr ordered(size_t size, CUstream stream);
CUdeviceptr reserve(size_t size);
CUmemAllocationProp page_properties(int location);
CUmemGenericAllocationHandle new_page(int location);
/* Also lets device 0 read and write it. */
void map(CUdeviceptr address, CUmemGenericAllocationHandle page);
size_t taken(void);

/* A thread starts with no context. */
pthread_t start_thread(void *(*function)(void *), void *argument);
void on_thread(void *(*function)(void *), void *argument);
void await_blocked_threads(size_t count);

/* Functions that the CUDA 12.0 headers lack. */
#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green);
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green);
#endif
#if CUDA_VERSION < 12030
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const void *edges, size_t count, CUstreamCaptureMode mode);
#endif
#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuCtxWaitEvent(CUcontext context, CUevent event);
#endif

#endif
