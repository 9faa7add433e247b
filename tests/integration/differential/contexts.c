/* Contexts, their streams, and a second thread that runs only while the first one waits. */
#include "tests/integration/differential/world.h"
#include <pthread.h>
#include <semaphore.h>

const char *const stream_names[STREAMS] = {"legacy",     "per_thread",   "blocking",
                                           "blocking_2", "non_blocking", "non_blocking_2"};
const char *const caller_names[] = {"here", "thread", "other_context", "no_context"};

static struct {
  pthread_t thread;
  sem_t posted, done;
  CUcontext context;
  void (*function)(void *); /* NULL ends the thread */
  void *argument;
} job;

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore) != 0) continue;
}

static void *serve(void *unused) {
  for (await(&job.posted); job.function; await(&job.posted)) {
    EXPECT(cuCtxSetCurrent(job.context));
    job.function(job.argument);
    EXPECT(cuCtxSetCurrent(NULL));
    sem_post(&job.done);
  }
  return unused;
}

bool thread_start(void) {
  return !sem_init(&job.posted, 0, 0) && !sem_init(&job.done, 0, 0) &&
         !pthread_create(&job.thread, NULL, serve, NULL);
}

void thread_stop(void) {
  job.function = NULL;
  sem_post(&job.posted);
  pthread_join(job.thread, NULL);
}

Caller pick_caller(void) {
  if (world.contexts[1].handle && one_in(6)) return THREAD_OTHER_CONTEXT;
  if (!one_in(12)) return HERE;
  return one_in(2) ? THREAD : THREAD_NO_CONTEXT;
}

void call_as(Caller caller, void (*function)(void *), void *argument) {
  if (caller == HERE) {
    function(argument);
    return;
  }
  const Context *other = &world.contexts[world.current == world.contexts];
  job.context = caller == THREAD_OTHER_CONTEXT ? other->handle : world.current->handle;
  if (caller == THREAD_NO_CONTEXT) job.context = NULL;
  job.function = function;
  job.argument = argument;
  sem_post(&job.posted);
  await(&job.done);
}

void context_enter(Context *context) {
  if (context != world.current) EXPECT(cuCtxSetCurrent(context->handle));
  world.current = context;
}

static void stream_create(size_t stream) {
  unsigned flags = stream >= NON_BLOCKING ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
  EXPECT(cuStreamCreate(&world.current->streams[stream], flags));
}

void context_furnish(Context *context) {
  context_enter(context);
  context->streams[PER_THREAD] = CU_STREAM_PER_THREAD;
  for (size_t stream = BLOCKING; stream < STREAMS; stream++) stream_create(stream);
  EXPECT(cuEventCreate(&context->event, CU_EVENT_DISABLE_TIMING));
}

CUstream block_move(Block *block, size_t stream) {
  Context *context = block->context;
  context_enter(context);
  if (block->stream != stream) {
    EXPECT(cuEventRecord(context->event, context->streams[block->stream]));
    EXPECT(cuStreamWaitEvent(context->streams[stream], context->event, 0));
  }
  block->stream = stream;
  return context->streams[stream];
}

void block_finish(const Block *block) {
  context_enter(block->context);
  EXPECT(cuStreamSynchronize(block->context->streams[block->stream]));
}

void second_context_open(void) {
  announce("create_context");
  Context *second = &world.contexts[1];
#if CUDA_VERSION >= 13000
  CUresult code = cuCtxCreate(&second->handle, NULL, 0, 0);
#else
  CUresult code = cuCtxCreate(&second->handle, 0, 0);
#endif
  if (!note_code("code", code)) {
    second->handle = NULL;
    return;
  }
  EXPECT(cuCtxPopCurrent(NULL));
  context_furnish(second);
}

/* Its plain blocks go with it. Its stream-ordered ones stay, and the primary context takes them. */
void second_context_close(void) {
  Context *second = &world.contexts[1];
  context_enter(second);
  EXPECT(cuCtxSynchronize());
  context_enter(world.contexts);
  EXPECT(cuCtxSynchronize());
  note_code("destroy_context", cuCtxDestroy(second->handle));
  *second = (Context){0};
  for (Block *block = world.blocks; block < world.blocks + BLOCKS; block++) {
    if (!block->address || block->context != second) continue;
    note_known(block->pool ? "ordered_range" : "plain_range", block->address);
    block->context = world.contexts;
    if (!block->pool) block->address = 0;
  }
}

/* The new stream, which may get the old handle, is ordered behind the old one's blocks. It is not
 * ordered behind frees that come after the event. */
void replace_stream(void) {
  size_t stream = BLOCKING + below(STREAMS - BLOCKING);
  size_t size = pick_size(world.current_pool);
  announce("replace_stream stream=%s size=%zu", stream_names[stream], size);
  Context *context = world.current;
  CUstream old = context->streams[stream];
  CUdeviceptr last = 0;
  EXPECT(cuEventRecord(context->event, old));
  if (note_code("allocate", cuMemAllocAsync(&last, size, old))) {
    note_code("memset", cuMemsetD8Async(last, 0xee, size, old));
    note_code("free", cuMemFreeAsync(last, old));
  }
  note_code("destroy", cuStreamDestroy(old));
  stream_create(stream);
  EXPECT(cuStreamWaitEvent(context->streams[stream], context->event, 0));
}

void synchronize(void) {
  size_t stream = below(STREAMS);
  size_t way = below(3);
  static const char *const ways[] = {"context", "stream", "event"};
  announce("synchronize:%s stream=%s", ways[way], stream_names[stream]);
  const Context *context = world.current;
  if (way == 0) {
    note_code("code", cuCtxSynchronize());
  } else if (way == 1) {
    note_code("code", cuStreamSynchronize(context->streams[stream]));
  } else {
    EXPECT(cuEventRecord(context->event, context->streams[stream]));
    note_code("code", cuEventSynchronize(context->event));
  }
}
