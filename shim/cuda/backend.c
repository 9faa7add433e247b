#include "shim/cuda/backend.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/cuda/addresses.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/gate.h"
#include "shim/cuda/host_pages.h"
#include "shim/cuda/paging/buffers.h"
#include "shim/cuda/paging/mover.h"
#include "shim/cuda/paging/pause.h"
#include "shim/cuda/paging/room.h"
#include "shim/cuda/paging/work.h"
#include "shim/cuda/stand_ins.h"
#include "shim/cuda/stream.h"
#include "shim/neighbours/host_room.h"

_Static_assert((int)STATUS_INVALID == (int)CUDA_ERROR_INVALID_VALUE &&
                   (int)STATUS_FULL == (int)CUDA_ERROR_OUT_OF_MEMORY,
               "the pool's codes are the driver's");

/* An idle stream or context answers well within this. */
#define PROMPTLY (2 * MILLISECOND)

/* Blocks. block_create, block_free and context_wait run inside the program's own call, and leave
 * the thread's capture mode as it is. */

static int block_create(void *context, uint64_t bytes, uint64_t *address) {
  (void)context; /* it is the current one */
  CUdeviceptr block = 0;
  CUresult result = driver_table.cuMemAlloc_v2(&block, bytes);
  *address = block;
  return (int)result;
}

static int block_free(struct queue queue, uint64_t address) {
  return (int)(queue.stream ? driver_table.cuMemFreeAsync(address, queue.stream)
                            : driver_table.cuMemFree_v2(address));
}

static int context_wait(void *context) {
  if (!capture_begin_exclusion(context)) return STATUS_DECLINED;
  bool pushed = false;
  CUresult result = context_push(context, &pushed);
  if (result == CUDA_SUCCESS) result = driver_table.cuCtxSynchronize();
  if (pushed) context_pop();
  capture_end_exclusion(context);
  return (int)result;
}

/* cuMemFree would wait for every kernel, and block other threads' launches meanwhile. */
static int block_return(void *token, uint64_t address) {
  struct context *context = token;
  struct context_scope scope;
  CUresult result = context_enter(context, SCOPE_CURRENT, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  result = driver_table.cuMemFreeAsync(address, context->stream);
  context_leave(&scope);
  return (int)result;
}

/* The driver releases the blocks of block_return only at a synchronise. That could block, since a
 * context-wide wait can hold the stream up, so the stream is first polled until it is idle. */
static bool blocks_settle(void *token) {
  struct context *context = token;
  struct context_scope scope;
  if (context_enter(context, SCOPE_CURRENT | SCOPE_NO_WAIT, &scope) != CUDA_SUCCESS) return false;
  CUresult result = driver_table.cuStreamQuery(context->stream);
  for (uint64_t deadline = clock_now() + PROMPTLY;
       result == CUDA_ERROR_NOT_READY && clock_now() < deadline;) {
    clock_sleep(10 * MICROSECOND);
    result = driver_table.cuStreamQuery(context->stream);
  }
  if (result == CUDA_SUCCESS) result = driver_table.cuStreamSynchronize(context->stream);
  context_leave(&scope);
  return result == CUDA_SUCCESS;
}

/* Unlike cuPointerGetAttribute, this call has no error for a pointer that the driver does not know.
 * Without an answer an exported block would be cached, so a failure gets a second try. */
static uint64_t block_start(void *device, uint64_t address) {
  (void)device;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
  CUdeviceptr start = 0;
  void *value = &start;
  for (int tries = 0; tries < 2; tries++)
    if (driver_table.cuPointerGetAttributes(1, &attribute, &value, address) == CUDA_SUCCESS)
      return start;
  return 0;
}

static void block_ended(void *device, const struct block_info *block) {
  device_listener.block_ended(device, block);
}

int backend_fill(struct context *context, uint64_t address, uint64_t bytes, uint8_t value) {
  CUstreamCaptureMode mode = capture_relax();
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = driver_table.cuMemsetD8Async(address, value, bytes, context->stream);
  gate_leave();
  if (result == CUDA_SUCCESS) result = driver_table.cuStreamSynchronize(context->stream);
  capture_restore(mode);
  return (int)result;
}

/* Pages. These calls need no context, and are legal during a capture. */

static int reserve(void *device, uint64_t bytes, uint64_t *base) {
  (void)device;
  CUdeviceptr address = 0;
  CUresult result = addresses_reserve(&address, bytes, SLOT_BYTES, 0);
  *base = result == CUDA_SUCCESS ? address : 0;
  return (int)result;
}

static void unreserve(void *device, uint64_t base, uint64_t bytes) {
  (void)device;
  (void)driver_table.cuMemAddressFree(base, bytes);
}

static int page_create(void *token, uint64_t bytes, bool on_host, uint32_t traits, uint64_t *page) {
  CUdevice ordinal = ((const struct device *)token)->card.ordinal;
  if (on_host) return host_page_create(ordinal, bytes, page) ? STATUS_OK : STATUS_FULL;
  CUmemAllocationProp properties = stand_in_frame_properties(token, traits);
  CUmemGenericAllocationHandle handle = 0;
  CUresult result = driver_table.cuMemCreate(&handle, bytes, &properties, 0);
  *page = handle;
  return (int)result;
}

static int page_release(void *device, uint64_t page) {
  (void)device;
  int status = host_page_release(page);
  return status == STATUS_DECLINED ? (int)driver_table.cuMemRelease(page) : status;
}

static int map(void *device, uint64_t address, uint64_t bytes, uint64_t page) {
  (void)device;
  return (int)driver_table.cuMemMap(address, bytes, 0, page, 0);
}

static int grant_as(void *device, uint64_t address, uint64_t bytes, struct access access) {
  (void)device;
  CUmemAccessDesc list[DEVICES_MAX];
  size_t count = 0;
  for (uint64_t bits = access.readers | access.writers | access.barred; bits; bits &= bits - 1) {
    int ordinal = __builtin_ctzll(bits);
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    if (access.readers >> ordinal & 1) flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (access.writers >> ordinal & 1) flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    list[count++] = (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, flags};
  }
  return count ? (int)driver_table.cuMemSetAccess(address, bytes, list, count) : STATUS_OK;
}

static int grant(void *token, uint64_t address, uint64_t bytes) {
  const struct device *device = token;
  struct access access = {.writers = device->peers | UINT64_C(1) << device->card.ordinal};
  return grant_as(token, address, bytes, access);
}

static int unmap(void *device, uint64_t address, uint64_t bytes) {
  (void)device;
  return (int)driver_table.cuMemUnmap(address, bytes);
}

/* Fences */

static int in_context(struct queue queue, unsigned flags, CUresult (*call)(CUevent), void *event) {
  struct context_scope scope;
  CUresult result = context_enter(queue.context, flags, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  result = call(event);
  context_leave(&scope);
  return (int)result;
}

static int event_create(struct queue queue, void **event) {
  struct context_scope scope;
  CUresult result = context_enter(queue.context, SCOPE_CURRENT, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  CUevent created = NULL;
  result = spare_events_take(&scope.context->events, &created);
  context_leave(&scope);
  if (result == CUDA_SUCCESS) *event = created;
  return (int)result;
}

static void event_destroy(struct queue queue, void *event) {
  struct context_scope scope;
  if (context_enter(queue.context, 0, &scope) != CUDA_SUCCESS) return;
  spare_events_give(&scope.context->events, event);
  context_leave(&scope);
}

static int record_on_context(struct context *context, CUevent event, bool order_later_work) {
  if (!DRIVER_HAS(cuCtxRecordEvent) || !capture_begin_exclusion(context)) return STATUS_DECLINED;
  CUresult result = driver_table.cuCtxRecordEvent(context->handle, event);
  if (result == CUDA_SUCCESS && order_later_work)
    result = driver_table.cuCtxWaitEvent(context->handle, event);
  capture_end_exclusion(context);
  return (int)result;
}

/* Records the event or, with none, queries the stream. */
static int on_stream(struct queue queue, CUevent event) {
  struct context_scope scope;
  unsigned flags =
      (queue.stream == CU_STREAM_LEGACY ? SCOPE_CURRENT : 0) | (event ? 0 : SCOPE_NO_WAIT);
  CUresult result = context_enter(queue.context, flags, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  CUstream stream = stream_of_queue(queue);
  /* An event on a capturing stream would land in the graph. Such a stream has unsealed frees only
   * if the seal before the capture failed. */
  if (capture_is_running() && !stream_identify(stream))
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  else
    result = event ? driver_table.cuEventRecord(event, stream) : driver_table.cuStreamQuery(stream);
  context_leave(&scope);
  return (int)result;
}

static int event_record(struct queue queue, void *event) {
  return queue.stream ? on_stream(queue, event) : record_on_context(queue.context, event, true);
}

/* A free on the legacy stream also orders the blocking streams, for which only an event will do. */
static bool is_idle(struct queue queue) {
  return !(queue.stream == CU_STREAM_LEGACY && has_blocking_streams) &&
         on_stream(queue, NULL) == STATUS_OK;
}

static int event_query(struct queue queue, void *event) {
  int status = in_context(queue, SCOPE_NO_WAIT, driver_table.cuEventQuery, event);
  return status == CUDA_ERROR_NOT_READY ? STATUS_BUSY : status;
}

static int event_settle(struct queue queue, void *event) {
  return in_context(queue, 0, driver_table.cuEventSynchronize, event);
}

/* The waiter is the calling thread's stream, so its context is the right one already. */
static int event_await(struct queue waiter, struct queue queue, void *event) {
  struct context_scope scope;
  CUresult result = context_enter(queue.context, 0, &scope);
  if (result != CUDA_SUCCESS) return (int)result;
  result = driver_table.cuStreamWaitEvent(stream_of_queue(waiter), event, 0);
  context_leave(&scope);
  return (int)result;
}

static bool is_in_call(void *stream) { return gate_has_call_on(stream); }

/* One scope for all of it, so that the event cannot end with its context meanwhile. */
int backend_context_await(struct context *context, uint64_t deadline) {
  struct context_scope scope;
  int status = (int)context_enter(context, SCOPE_CURRENT, &scope);
  if (status != STATUS_OK) return status;
  CUevent event = NULL;
  status = (int)spare_events_take(&context->events, &event);
  bool created = status == STATUS_OK;
  if (created) status = record_on_context(context, event, false);
  /* A sleep takes 50 us longer than it is asked to. */
  for (uint64_t start = clock_now(), time = start; status == STATUS_OK; time = clock_now()) {
    status = (int)driver_table.cuEventQuery(event);
    if (status != CUDA_ERROR_NOT_READY) break;
    status = time >= deadline ? STATUS_BUSY : STATUS_OK;
    if (time - start > MILLISECOND) clock_sleep(lesser((time - start) / 64, MILLISECOND));
  }
  if (created) spare_events_give(&context->events, event);
  context_leave(&scope);
  return status;
}

bool backend_context_is_idle(struct context *context) {
  return backend_context_await(context, clock_now() + 50 * MICROSECOND) == STATUS_OK;
}

/* Moves */

static int begin_pause(void *device, uint64_t deadline) {
  (void)device;
  return pause_begin(deadline);
}

static void end_pause(void *device) {
  (void)device;
  pause_end();
}

static void moved(void *device, uint64_t start, uint64_t end, uint64_t bytes) {
  device_listener.moved(device, start, end, bytes);
}

static void paging_began(void *device) {
  (void)device;
  work_follow();
}

static void paging_failed(void *device, const char *what, int status) {
  static atomic_bool has_failed;
  log_line(atomic_exchange(&has_failed, true) ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR,
           "could not %s on device %d (%sCUDA error %d), so the call that needs the page fails; no "
           "data was lost",
           what, ((const struct device *)device)->card.ordinal,
           status == STATUS_FULL ? "out of memory, " : "", status);
}

/* The card and the clock */

static bool room(void *device, uint64_t *bytes) {
  struct context *context = context_on(device);
  struct context_scope scope;
  if (!context || context_enter(context, SCOPE_CURRENT | SCOPE_NO_WAIT, &scope) != CUDA_SUCCESS)
    return false;
  size_t free_bytes = 0;
  size_t total = 0;
  CUresult result = driver_table.cuMemGetInfo_v2(&free_bytes, &total);
  context_leave(&scope);
  *bytes = free_bytes;
  return result == CUDA_SUCCESS;
}

static uint64_t host_room(void *device) {
  return host_room_now(((const struct device *)device)->host_reserve).left;
}

static void trim(void *token) {
  struct device *device = token;
  CUstreamCaptureMode mode = capture_relax();
  mempools_trim(device);
  if (context_on(device)) (void)driver_table.cuDeviceGraphMemTrim(device->card.ordinal);
  capture_restore(mode);
}

static uint64_t now(void *device) {
  (void)device;
  return clock_now();
}

const struct backend cuda_backend = {
    .block_create = block_create,
    .block_free = block_free,
    .block_return = block_return,
    .blocks_settle = blocks_settle,
    .block_start = block_start,
    .block_ended = block_ended,
    .context_wait = context_wait,
    .reserve = reserve,
    .unreserve = unreserve,
    .page_create = page_create,
    .page_release = page_release,
    .map = map,
    .grant = grant,
    .unmap = unmap,
    .grant_as = grant_as,
    .pause = begin_pause,
    .resume = end_pause,
    .mover_start = mover_start,
    .channel_open = channel_open,
    .copy = channel_copy,
    .channel_wait = channel_wait,
    .buffer_create = buffer_create,
    .buffer_release = buffer_release,
    .inspection = channel_inspection,
    .inspect = channel_inspect,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
    .timer_read = timer_read,
    .moved = moved,
    .paging_began = paging_began,
    .paging_failed = paging_failed,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .event_settle = event_settle,
    .event_await = event_await,
    .is_idle = is_idle,
    .is_in_call = is_in_call,
    .room = room,
    .host_room = host_room,
    .seek_room = room_seek,
    .wait_for_room = room_wait,
    .promised_room = room_promised,
    .trim = trim,
    .now = now,
    .sleep = movers_sleep,
    .wait_while = movers_wait_while,
    .wake = wake_all,
};
