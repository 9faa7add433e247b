#include "shim/cuda/paging/channels.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/cuda/context.h"
#include "shim/cuda/paging/buffers.h"
#include "shim/cuda/stream.h"

static pthread_mutex_t homes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct home {
  struct context *context;
  uint64_t id;
} homes[DEVICES_MAX];

/* The highest priority lets an inspection on any channel run ahead of the job's queued thread
 * blocks. */
static CUresult create_stream(struct channels *channels, enum channel channel) {
  if (channels->streams[channel]) return CUDA_SUCCESS;
  int least = 0;
  int greatest = 0;
  CUstream stream = NULL;
  CUresult result = driver_table.cuCtxGetStreamPriorityRange(&least, &greatest);
  if (result == CUDA_SUCCESS)
    result = driver_table.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest);
  if (result != CUDA_SUCCESS) return result;
  CUstream none = NULL;
  if (!atomic_compare_exchange_strong(&channels->streams[channel], &none, stream))
    (void)driver_table.cuStreamDestroy_v2(stream);
  return CUDA_SUCCESS;
}

void channels_prepare(struct context *context) {
  struct channels *channels = &context->channels;
  channels->inspector.is_ready = false;
  for (enum channel channel = 0; channel < CHANNELS; channel++) channels->streams[channel] = NULL;
  if (!context->device->fits) return;
  for (enum channel channel = 0; channel < CHANNELS; channel++)
    (void)create_stream(channels, channel);
  CUresult result = inspector_load(&channels->inspector);
  if (result != CUDA_SUCCESS)
    log_line(LOG_LEVEL_WARN,
             "paging will be slower on device %d: the driver could not load gpushim's two kernels "
             "(CUDA error %d)",
             context->device->card.ordinal, (int)result);
}

struct context *channels_home(const struct device *device) {
  SCOPED_LOCK(&homes_lock);
  struct home *home = &homes[device->card.ordinal];
  if (home->id && home->context->id == home->id) return home->context;
  struct context *context = context_primary(device->card.ordinal);
  if (!context) context = context_on(device);
  *home = (struct home){context, context ? context->id : 0};
  return context;
}

int channel_open(void *device, enum channel channel, struct queue *queue) {
  struct context *context = channels_home(device);
  struct context_scope scope;
  CUresult result =
      context ? context_enter(context, SCOPE_CURRENT, &scope) : CUDA_ERROR_INVALID_CONTEXT;
  if (result != CUDA_SUCCESS) return (int)result;
  result = create_stream(&context->channels, channel);
  if (result == CUDA_SUCCESS) {
    buffers_adopt(context);
    *queue = (struct queue){context, context->channels.streams[channel]};
  }
  context_leave(&scope);
  return (int)result;
}

/* CHANNELS if the queue is of an earlier context with the same record. */
static enum channel channel_of(struct queue queue) {
  const struct context *context = queue.context;
  enum channel channel = 0;
  while (channel < CHANNELS && context->channels.streams[channel] != queue.stream) channel++;
  return channel;
}

static CUresult enter(struct queue queue, struct context_scope *scope) {
  CUresult result = context_enter(queue.context, SCOPE_CURRENT, scope);
  if (result != CUDA_SUCCESS || channel_of(queue) < CHANNELS) return result;
  context_leave(scope);
  return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* Only a buffer is a host pointer. A host page has just a device address, and is copied as device
 * memory. */
int channel_copy(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes) {
  struct context_scope scope;
  CUresult result = enter(channel, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  const void *source = buffer_pointer(from);
  void *target = source ? NULL : buffer_pointer(to);
  if (source)
    result = driver_table.cuMemcpyHtoDAsync_v2(to, source, bytes, channel.stream);
  else if (target)
    result = driver_table.cuMemcpyDtoHAsync_v2(target, from, bytes, channel.stream);
  else
    result = driver_table.cuMemcpyDtoDAsync_v2(to, from, bytes, channel.stream);
  context_leave(&scope);
  return (int)result;
}

/* The pool also waits for a stream of the program's in this way, from a call on that stream. */
static CUresult synchronize(struct queue queue) {
  struct context_scope scope;
  bool is_callers = queue.stream == STREAM_OF_CALLER || queue.stream == CU_STREAM_PER_THREAD;
  CUresult result = context_enter(queue.context, is_callers ? 0 : SCOPE_CURRENT, &scope);
  if (result != CUDA_SUCCESS) return result;
  result = driver_table.cuStreamSynchronize(stream_of_queue(queue));
  context_leave(&scope);
  return result;
}

/* Whatever happens, a copy must be over before its pages go, so a failure gets a second try. */
int channel_wait(struct queue channel) {
  return synchronize(channel) == CUDA_SUCCESS ? STATUS_OK : (int)synchronize(channel);
}

struct inspection *channel_inspection(struct queue channel) {
  const struct inspector *inspector = &((struct context *)channel.context)->channels.inspector;
  enum channel index = channel_of(channel);
  return index < CHANNELS && inspector->is_ready ? &inspector->records[index] : NULL;
}

int channel_inspect(struct queue channel) {
  struct context_scope scope;
  CUresult result = enter(channel, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  const struct inspector *inspector = &scope.context->channels.inspector;
  result = inspector->is_ready ? inspector_launch(inspector, channel_of(channel), channel.stream)
                               : CUDA_ERROR_NOT_SUPPORTED;
  context_leave(&scope);
  return (int)result;
}
