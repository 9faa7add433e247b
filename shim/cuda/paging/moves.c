#include "shim/cuda/paging/moves.h"

#include "shim/base/log.h"
#include "shim/cuda/context.h"

#include <inttypes.h>

/* One in each direction. The device is paused, so no other thread comes here, but others may create
 * and destroy contexts: a copy must be awaited in the one that it was queued in. */
static struct copy {
  struct context *context;
  uint64_t id;
  CUstream stream;
} copies[2];

/* Each direction has a stream, so that the two overlap. */
static CUresult find_stream(struct context *context, enum direction direction, CUstream *stream) {
  CUresult result = CUDA_SUCCESS;
  CUstream created = NULL;
  if (direction == TO_HOST && !context->eviction_stream &&
      (result = driver_table.cuStreamCreate(&created, CU_STREAM_NON_BLOCKING)) == CUDA_SUCCESS)
    context->eviction_stream = created;
  *stream = direction == TO_HOST ? context->eviction_stream : context->stream;
  return result;
}

int moves_copy_begin(void *device, enum direction direction, uint64_t to, uint64_t from,
                     uint64_t bytes) {
  struct context *context = context_on(device);
  struct context_scope scope;
  CUresult result =
      context ? context_enter(context, SCOPE_CURRENT, &scope) : CUDA_ERROR_INVALID_CONTEXT;
  if (result != CUDA_SUCCESS) return (int)result;
  CUstream stream = NULL;
  result = find_stream(context, direction, &stream);
  if (result == CUDA_SUCCESS) result = driver_table.cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
  if (result == CUDA_SUCCESS) copies[direction] = (struct copy){context, context->id, stream};
  context_leave(&scope);
  return (int)result;
}

/* A copy whose context has gone counts as failed. */
static CUresult await(const struct copy *copy) {
  struct context_scope scope;
  CUresult result = context_enter(copy->context, SCOPE_CURRENT, &scope);
  if (result != CUDA_SUCCESS) return result;
  result = copy->context->id == copy->id ? driver_table.cuStreamSynchronize(copy->stream)
                                         : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  context_leave(&scope);
  return result;
}

/* Whatever happens, the copy must be over before its pages go, so a failure gets a second try. */
int moves_copy_end(void *device, enum direction direction) {
  (void)device;
  return await(&copies[direction]) == CUDA_SUCCESS ? STATUS_OK : (int)await(&copies[direction]);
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
