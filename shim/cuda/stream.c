#include "shim/cuda/stream.h"

#include "shim/cuda/context.h"

_Thread_local struct known_stream known_streams[KNOWN_STREAMS];

static pthread_key_t thread_end;
static bool has_thread_end;

static void close_per_thread_lanes(void *thread) {
  for (struct device *device = devices(); device; device = device->next)
    pool_close_thread(device->pool, thread, CU_STREAM_PER_THREAD);
}

static void create_key(void) {
  has_thread_end = pthread_key_create(&thread_end, close_per_thread_lanes) == 0;
}

static void watch_thread(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  if (has_thread_end) (void)pthread_setspecific(thread_end, this_thread());
}

CUresult stream_describe(CUstream stream, struct queue *queue, bool *is_eager) {
  CUcontext handle = NULL;
  CUresult result = driver_table.cuStreamGetCtx(stream, &handle);
  if (result != CUDA_SUCCESS) return result;
  bool green = false;
  struct context *context = context_get(handle, &green);
  if (!context) return CUDA_ERROR_OUT_OF_MEMORY;
  *queue = (struct queue){context, green && stream == CU_STREAM_LEGACY ? STREAM_OF_CALLER : stream};
  /* A green context's streams end with it, without a cuStreamDestroy that a hook could see. */
  *is_eager = green || stream == CU_STREAM_PER_THREAD;
  return CUDA_SUCCESS;
}

CUresult stream_open_lane(CUstream stream, uint64_t id, struct device **device,
                          struct lane **lane) {
  struct queue queue;
  struct lane_traits traits;
  unsigned flags = 0;
  CUresult result = stream_describe(stream, &queue, &traits.eager);
  if (result == CUDA_SUCCESS) result = driver_table.cuStreamGetFlags(stream, &flags);
  if (result != CUDA_SUCCESS) return result;
  const struct context *context = queue.context;
  if (!*device) *device = context->device;

  if (stream == CU_STREAM_PER_THREAD) watch_thread();
  traits.blocking = !(flags & CU_STREAM_NON_BLOCKING);
  result = (CUresult)pool_open_lane((*device)->pool, id, queue, traits, this_thread(), lane);
  if (result == CUDA_SUCCESS)
    known_streams[id % KNOWN_STREAMS] =
        (struct known_stream){id, *device, *lane, *device == context->device};
  return result;
}

struct device *stream_device(CUstream stream) {
  CUcontext handle = NULL;
  CUresult result = is_default_stream(stream) ? driver_table.cuCtxGetCurrent(&handle)
                                              : driver_table.cuStreamGetCtx(stream, &handle);
  struct context *context = result == CUDA_SUCCESS ? context_get(handle, NULL) : NULL;
  return context ? context->device : NULL;
}

/* Whether the result of a wait shows that none of the stream's work will run any more. */
static bool ends_all_work(CUresult result) {
  bool kernel_fault = result >= CUDA_ERROR_ILLEGAL_ADDRESS && result < CUDA_ERROR_NOT_PERMITTED;
  return result == CUDA_SUCCESS || kernel_fault || result == CUDA_ERROR_DEINITIALIZED;
}

CUresult stream_close_lanes(CUstream stream) {
  if (is_default_stream(stream) || !devices()) return CUDA_SUCCESS;
  uint64_t id = stream_identify(stream);
  for (struct device *device = devices(); device; device = device->next) {
    for (struct lane *lane = NULL; (lane = pool_find_lane(device->pool, id, stream));) {
      if (lane_close(lane, false) == STATUS_OK) continue;
      /* With no fence to be had, only a wait shows that the freed blocks are out of use. */
      CUresult result = driver_table.cuStreamSynchronize(stream);
      if (!ends_all_work(result)) return result;
      (void)lane_close(lane, true);
    }
  }
  return CUDA_SUCCESS;
}
