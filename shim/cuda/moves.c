#include "shim/cuda/moves.h"

#include "shim/base/log.h"
#include "shim/cuda/context.h"

#include <inttypes.h>

/* Each direction has a stream, so that the two overlap. The device is paused, so no other thread
 * comes here. */
static CUresult enter(void *device, enum direction direction, struct context_scope *scope,
                      CUstream *stream) {
  struct context *context = context_on(device);
  CUresult result =
      context ? context_enter(context, SCOPE_CURRENT, scope) : CUDA_ERROR_INVALID_CONTEXT;
  if (result != CUDA_SUCCESS) return result;
  CUstream created = NULL;
  if (direction == TO_HOST && !context->eviction_stream &&
      (result = driver_table.cuStreamCreate(&created, CU_STREAM_NON_BLOCKING)) == CUDA_SUCCESS)
    context->eviction_stream = created;
  *stream = direction == TO_HOST ? context->eviction_stream : context->stream;
  if (result != CUDA_SUCCESS) context_leave(scope);
  return result;
}

int moves_copy_begin(void *device, enum direction direction, uint64_t to, uint64_t from,
                     uint64_t bytes) {
  struct context_scope scope;
  CUstream stream = NULL;
  CUresult result = enter(device, direction, &scope, &stream);
  if (result != CUDA_SUCCESS) return (int)result;
  result = driver_table.cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
  context_leave(&scope);
  return (int)result;
}

/* Whatever happens, the copy must be over before its pages go, so a failure gets a second try. */
int moves_copy_end(void *device, enum direction direction) {
  CUresult result = CUDA_ERROR_UNKNOWN;
  for (int tries = 0; tries < 2 && result != CUDA_SUCCESS; tries++) {
    struct context_scope scope;
    CUstream stream = NULL;
    if ((result = enter(device, direction, &scope, &stream)) != CUDA_SUCCESS) continue;
    result = driver_table.cuStreamSynchronize(stream);
    context_leave(&scope);
  }
  return (int)result;
}

int moves_copy(void *device, uint64_t to, uint64_t from, uint64_t bytes) {
  int status = moves_copy_begin(device, TO_CARD, to, from, bytes);
  return status == STATUS_OK ? moves_copy_end(device, TO_CARD) : status;
}

int moves_grant_as(void *device, uint64_t address, uint64_t bytes, struct access access) {
  (void)device;
  CUmemAccessDesc list[DEVICES_MAX];
  size_t count = 0;
  for (uint64_t bits = access.readers | access.writers; bits; bits &= bits - 1) {
    int ordinal = __builtin_ctzll(bits);
    list[count++] =
        (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                          access.writers >> ordinal & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                        : CU_MEM_ACCESS_FLAGS_PROT_READ};
  }
  return (int)driver_table.cuMemSetAccess(address, bytes, list, count);
}

/* tests/unit/policy replays these lines. */
void moves_log_use(void *device, uint64_t launch, uint64_t address, uint64_t bytes, unsigned use) {
  (void)device;
  if (log_enabled(LOG_LEVEL_DEBUG))
    log_line(LOG_LEVEL_DEBUG, "use %" PRIu64 " %" PRIu64 " %" PRIu64 " %u", launch, address, bytes,
             use);
}
