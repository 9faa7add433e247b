/* Events. Each is the set of marks that was pending when it was last recorded. */
#include "tests/support/sim/driver.h"

/* Destroyed events keep their address this long, so that a stale handle is noticed. */
enum { QUARANTINE = 4096 };

typedef struct CUevent_st {
  Node handle;
  Owned owned;
  Context *context;
  Marks marks;
  uint64_t capture_id; /* not 0 if last recorded in a capture, at `clock` */
  Clock *clock;
  bool is_timing;
  Stamp *stamp; /* of a timing event that has been recorded on a stream */
} Event;

static Node *events;

void stamp_release(Stamp *stamp) {
  if (stamp && !--stamp->references) free(stamp);
}

static void event_destroy(void *object) {
  static Event *quarantine[QUARANTINE];
  static size_t next;
  Event *event = object;
  tree_remove(&events, &event->handle);
  LIST_REMOVE(&event->owned, link);
  free(event->marks.items);
  free(event->clock);
  stamp_release(event->stamp);
  free(quarantine[next]);
  quarantine[next] = event;
  next = (next + 1) % QUARANTINE;
  objects.events--;
}

static CUresult check_event(CUevent event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  if (tree_at(events, (uintptr_t)event)) return CUDA_SUCCESS;
  MISUSE("use of destroyed event %p", (void *)event);
  return CUDA_ERROR_INVALID_HANDLE;
}

SIM_API CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(cuEventCreate);
  while (all_copiers) block();
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  REQUIRE(event && flags < 2 * CU_EVENT_INTERPROCESS);
  *event = NEW(Event);
  (*event)->context = context;
  (*event)->is_timing = !(flags & CU_EVENT_DISABLE_TIMING);
  register_handle(&events, &(*event)->handle);
  context_own(context, &(*event)->owned, *event, event_destroy);
  objects.events++;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuEventDestroy_v2(CUevent event) {
  ENTER(cuEventDestroy);
  TRY(check_event(event));
  event_destroy(event);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuEventDestroy(CUevent event) { return cuEventDestroy_v2(event); }

static CUresult clear_for(CUevent event, const Context *context) {
  if (event->context->root != context->root) return CUDA_ERROR_INVALID_HANDLE;
  event->marks.count = 0;
  event->capture_id = 0;
  stamp_release(event->stamp);
  event->stamp = NULL;
  return CUDA_SUCCESS;
}

static Stamp *stamp_on(const Stream *stream) {
  Stamp *stamp = NEW(Stamp);
  stamp->references = 2;
  Operation *marker =
      queue_append(stream->queue, &(Command){.kind = MARKER}, stream_dependencies(stream));
  marker->stamp = stamp;
  queue_start(marker);
  return stamp;
}

SIM_API CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(cuEventRecord);
  for (Stream *found = NULL; stream_find(stream, &found) == CUDA_SUCCESS && found->queue->copiers;)
    block();
  TRY(check_event(event));
  TRY(stream_usable(stream, &stream));
  TRY(clear_for(event, stream->context));
  if (stream->capture) {
    if (!event->clock) event->clock = NEW(Clock);
    *event->clock = stream->capture->clocks[stream->fork];
    event->capture_id = stream->capture->id;
  } else {
    if (event->is_timing)
      event->stamp = stamp_on(stream);
    else
      stream_wait(stream, &event->marks);
    marks_add(&event->marks, (Mark){stream->queue, stream->queue->issued});
  }
  return CUDA_SUCCESS;
}

static CUresult check_observable(CUevent event) {
  TRY(check_event(event));
  TRY(event->context->root->fault);
  if (event->capture_id)
    return capture_refuse(capture_find(event->capture_id), CUDA_ERROR_CAPTURED_EVENT);
  return capture_check_unsafe();
}

SIM_API CUresult cuEventQuery(CUevent event) {
  ENTER(cuEventQuery);
  TRY(check_observable(event));
  return marks_poll(&event->marks) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

SIM_API CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  ENTER(cuEventElapsedTime);
  REQUIRE(ms);
  TRY(check_observable(start));
  TRY(check_observable(end));
  if (!start->stamp || !end->stamp) return CUDA_ERROR_INVALID_HANDLE;
  if (!marks_poll(&end->marks) || !marks_poll(&start->marks)) return CUDA_ERROR_NOT_READY;
  *ms = (float)(int64_t)(end->stamp->ns - start->stamp->ns) / 1e6F;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end) {
  return cuEventElapsedTime(ms, start, end);
}

SIM_API CUresult cuEventSynchronize(CUevent event) {
  ENTER(cuEventSynchronize);
  TRY(check_observable(event));
  const Context *root = event->context->root;
  Marks marks = {0};
  marks_merge(&marks, &event->marks);
  marks_finish(&marks);
  release_at_synchronize();
  return root->fault;
}

SIM_API CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(cuStreamWaitEvent);
  REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL);
  TRY(check_event(event));
  TRY(stream_usable(stream, &stream));
  if (event->capture_id) {
    Capture *capture = capture_find(event->capture_id);
    REQUIRE(capture);
    return capture_join(capture, stream, event->clock);
  }
  if (!stream->capture)
    stream_wait(stream, &event->marks);
  else if (flags)
    return CUDA_ERROR_NOT_SUPPORTED;
  else if (!marks_passed(&event->marks))
    return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  ENTER(cuCtxRecordEvent);
  TRY(context_usable(context, &context));
  TRY(check_event(event));
  TRY(capture_check_context(context));
  TRY(clear_for(event, context));
  marks_add_context(&event->marks, context, false);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  ENTER(cuCtxWaitEvent);
  return context_wait_event(context, event);
}

CUresult context_wait_event(Context *context, CUevent event) {
  TRY(context_usable(context, &context));
  TRY(check_event(event));
  TRY(capture_check_context(context));
  if (event->capture_id)
    return capture_refuse(capture_find(event->capture_id), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  marks_merge(&context->barrier, &event->marks);
  return CUDA_SUCCESS;
}
