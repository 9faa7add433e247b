/* Streams that wait for a word in memory. Of a 64-bit word only the low half is compared, a batch
 * holds only 32-bit waits, and an external semaphore is the address of the word with its value. */
#include "tests/support/sim/driver.h"

static CUresult wait_for_word(CUstream stream, CUdeviceptr address, uint64_t value,
                              unsigned flags) {
  REQUIRE(address % sizeof(uint32_t) == 0);
  if (value > UINT32_MAX) die("waits for values above 32 bits are not simulated");
  TRY(stream_usable(stream, &stream));
  return submit(stream, &(Command){.kind = WAIT_VALUE,
                                   .work = {.address = address, .bytes = sizeof(uint32_t)},
                                   .pattern = (uint32_t)value,
                                   .flags = flags});
}

static CUresult wait_32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  ENTER(cuStreamWaitValue32);
  return wait_for_word(stream, address, value, flags);
}

static CUresult wait_64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  ENTER(cuStreamWaitValue64);
  REQUIRE(address % sizeof value == 0);
  return wait_for_word(stream, address, value, flags);
}

static CUresult wait_batch(CUstream stream, unsigned count, const CUstreamBatchMemOpParams *batch,
                           unsigned flags) {
  ENTER(cuStreamBatchMemOp);
  REQUIRE(batch && flags == 0);
  for (const CUstreamBatchMemOpParams *one = batch; one < batch + count; one++) {
    if (one->operation != CU_STREAM_MEM_OP_WAIT_VALUE_32)
      die("only batches of waits are simulated");
    TRY(wait_for_word(stream, one->waitValue.address, one->waitValue.value, one->waitValue.flags));
  }
  return CUDA_SUCCESS;
}

static CUresult wait_semaphores(const CUexternalSemaphore *semaphores,
                                const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *parameters,
                                unsigned count, CUstream stream) {
  ENTER(cuWaitExternalSemaphoresAsync);
  REQUIRE(semaphores && parameters);
  for (unsigned i = 0; i < count; i++)
    TRY(wait_for_word(stream, (uintptr_t)semaphores[i], parameters[i].params.fence.value,
                      CU_STREAM_WAIT_VALUE_GEQ));
  return CUDA_SUCCESS;
}

/* A symbol and its per-thread twin. */
#define TWINS(symbol, parameters, call)                                                            \
  SIM_API CUresult symbol parameters { return call; }                                              \
  SIM_API CUresult symbol##_ptsz parameters {                                                      \
    if (!stream) stream = CU_STREAM_PER_THREAD;                                                    \
    return call;                                                                                   \
  }

#define VERSIONS(name, parameters, call)                                                           \
  TWINS(name, parameters, call) TWINS(name##_v2, parameters, call)

VERSIONS(cuStreamWaitValue32,
         (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
         wait_32(stream, address, value, flags))
VERSIONS(cuStreamWaitValue64,
         (CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags),
         wait_64(stream, address, value, flags))
VERSIONS(cuStreamBatchMemOp,
         (CUstream stream, unsigned count, CUstreamBatchMemOpParams *batch, unsigned flags),
         wait_batch(stream, count, batch, flags))
TWINS(cuWaitExternalSemaphoresAsync,
      (const CUexternalSemaphore *semaphores, const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *parameters,
       unsigned count, CUstream stream),
      wait_semaphores(semaphores, parameters, count, stream))
