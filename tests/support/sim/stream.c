/* Streams, and the implicit order between the legacy stream and the blocking ones. The handle of a
 * destroyed stream is the next to be handed out, while its work may still be pending. */
#include "tests/support/sim/driver.h"

enum { GREATEST_PRIORITY = -5 };

static Node *created, *per_thread;
static Stream *spare;

static void stream_destroy(void *object) {
  Stream *stream = object;
  if (stream->capture) capture_leave(stream);
  if (stream->registry) tree_remove(stream->registry, &stream->handle);
  if (stream->registry == &created) objects.streams--;
  LIST_REMOVE(&stream->owned, link);
  queue_orphan(stream->queue);
  stream->next_spare = spare;
  spare = stream;
}

static Stream *stream_new(Context *context, bool blocking, Node **registry) {
  static uint64_t stream_count;
  Stream *stream = spare ? spare : NEW(Stream);
  spare = stream->next_spare;
  *stream = (Stream){.registry = registry,
                     .context = context,
                     .queue = queue_new(context, blocking),
                     .id = ++stream_count};
  context_own(context, &stream->owned, stream, stream_destroy);
  return stream;
}

Stream *stream_new_legacy(Context *context) { return stream_new(context, true, NULL); }

static Stream *stream_of_thread(Context *context) {
  uint64_t key = (uint64_t)this_thread.id << 32 | context->id;
  Stream *stream = tree_at(per_thread, key);
  if (stream) return stream;
  stream = stream_new(context, true, &per_thread);
  stream->handle.start = key;
  tree_insert(&per_thread, &stream->handle);
  return stream;
}

void streams_leave_thread(uint32_t thread) {
  for (;;) {
    Stream *stream = tree_from(per_thread, (uint64_t)thread << 32);
    if (!stream || stream->handle.start >> 32 != thread) return;
    stream_destroy(stream);
  }
}

static bool is_default(CUstream handle) {
  return (uintptr_t)handle <= (uintptr_t)CU_STREAM_PER_THREAD;
}

CUresult stream_find(CUstream handle, Stream **stream) {
  if (is_default(handle)) {
    Context *context = NULL;
    TRY(context_find(NULL, &context));
    *stream = handle == CU_STREAM_PER_THREAD ? stream_of_thread(context) : context->legacy;
    return CUDA_SUCCESS;
  }
  *stream = tree_at(created, (uintptr_t)handle);
  if (*stream) return CUDA_SUCCESS;
  MISUSE("use of destroyed stream %p", (void *)handle);
  return CUDA_ERROR_INVALID_HANDLE;
}

CUresult stream_healthy(CUstream handle, Stream **stream) {
  TRY(stream_find(handle, stream));
  return (*stream)->context->root->fault;
}

CUresult stream_usable(CUstream handle, Stream **stream) {
  TRY(stream_healthy(handle, stream));
  const Stream *found = *stream;
  if (found == found->context->legacy) return capture_check_legacy(found->context);
  return found->capture && found->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                   : CUDA_SUCCESS;
}

static Mark end_of(const Stream *stream) { return (Mark){stream->queue, stream->queue->issued}; }

Marks stream_dependencies(const Stream *stream) {
  Context *context = stream->context;
  Marks marks = {0};
  if (stream == context->legacy)
    marks_add_context(&marks, context, true);
  else if (stream->queue->blocking)
    marks_add(&marks, end_of(context->legacy));
  if (!marks_passed(&context->barrier)) marks_merge(&marks, &context->barrier);
  if (context->root != context) marks_merge(&marks, &context->root->barrier);
  /* A queue is in order by itself. */
  for (size_t i = 0; i < marks.count; i++)
    if (marks.items[i].queue == stream->queue) marks.items[i] = marks.items[--marks.count];
  return marks;
}

void stream_wait(Stream *stream, const Marks *marks) {
  Marks after = stream_dependencies(stream);
  marks_merge(&after, marks);
  if (after.count)
    queue_start(queue_append(stream->queue, &(Command){.kind = MARKER}, after));
  else
    free(after.items);
}

/* What the host waits for. A context-wide wait is no part of it. */
static Marks outstanding(const Stream *stream) {
  Marks marks = {0};
  marks_add(&marks, end_of(stream));
  if (stream == stream->context->legacy) marks_add_context(&marks, stream->context, true);
  return marks;
}

CUresult stream_finish(Stream *stream) {
  const Context *root = stream->context->root;
  Marks marks = outstanding(stream);
  marks_finish(&marks);
  return root->fault;
}

CUresult stream_create(Context *context, unsigned flags, CUstream *stream) {
  REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
  *stream = stream_new(context, flags != CU_STREAM_NON_BLOCKING, &created);
  register_handle(&created, &(*stream)->handle);
  objects.streams++;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(cuStreamCreate);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  return stream_create(context, flags, stream);
}

SIM_API CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  ENTER(cuStreamCreateWithPriority);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  TRY(stream_create(context, flags, stream));
  (*stream)->queue->urgent = priority <= GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  ENTER(cuCtxGetStreamPriorityRange);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  if (least) *least = 0;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER(cuStreamDestroy);
  if (is_default(stream)) return CUDA_ERROR_INVALID_HANDLE;
  TRY(stream_find(stream, &stream));
  stream_destroy(stream);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamDestroy(CUstream stream) { return cuStreamDestroy_v2(stream); }

static CUresult stream_observable(CUstream handle, Stream **stream) {
  TRY(stream_usable(handle, stream));
  if ((*stream)->capture)
    return capture_refuse((*stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return capture_check_unsafe();
}

SIM_API CUresult cuStreamQuery(CUstream stream) {
  ENTER(cuStreamQuery);
  TRY(stream_observable(stream, &stream));
  Marks marks = outstanding(stream);
  bool is_idle = marks_poll(&marks);
  free(marks.items);
  return is_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

SIM_API CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(cuStreamSynchronize);
  TRY(stream_observable(stream, &stream));
  CUresult result = stream_finish(stream);
  release_at_synchronize();
  return result;
}

SIM_API CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  ENTER(cuStreamGetId);
  REQUIRE(id);
  CUresult usable = stream_usable(stream, &stream);
  if (usable != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) TRY(usable);
  if (stream->capture) {
    (void)capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  *id = stream->id;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER(cuStreamGetCtx);
  REQUIRE(context);
  TRY(stream_healthy(stream, &stream));
  if (stream->capture && stream->capture->invalid) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  *context = stream->context;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  ENTER(cuStreamGetFlags);
  REQUIRE(flags);
  TRY(stream_healthy(stream, &stream));
  *flags = stream->queue->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}
