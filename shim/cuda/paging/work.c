#include "shim/cuda/paging/work.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/cuda/context.h"
#include "shim/cuda/paging/record.h"
#include "shim/cuda/paging/sources.h"
#include "shim/cuda/stream.h"

#include <stdlib.h>

atomic_bool follows_work;
static atomic_bool had_pages_away;

void work_follow(void) { follows_work = true; }

/* Streams */

static _Thread_local struct work_stream known[KNOWN_STREAMS]
    __attribute__((tls_model("initial-exec")));

/* A thread has one in each context that it uses. */
struct per_thread_stream {
  uint64_t id;
  struct per_thread_stream *next;
};

static pthread_key_t thread_end;
static bool has_thread_end;

static void seal(uint64_t id, bool ends) {
  for (struct device *device = devices(); device && id; device = device->next)
    if (pool_follows_work(device->pool)) pool_seal_work(device->pool, id, ends);
}

void work_seal(CUstream stream, bool ends) {
  if (work_is_followed() && devices()) seal(stream_identify(stream), ends);
}

static void end_per_thread_streams(void *list) {
  for (struct per_thread_stream *stream = list; stream; stream = list) {
    list = stream->next;
    seal(stream->id, true);
    known[stream->id % KNOWN_STREAMS].id = 0;
    free(stream);
  }
}

static void create_key(void) {
  has_thread_end = pthread_key_create(&thread_end, end_per_thread_streams) == 0;
}

static void end_with_thread(uint64_t id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  if (!has_thread_end) return;
  struct per_thread_stream *list = pthread_getspecific(thread_end);
  struct per_thread_stream *stream = list;
  while (stream && stream->id != id) stream = stream->next;
  if (stream || !(stream = malloc(sizeof *stream))) return;
  *stream = (struct per_thread_stream){id, list};
  if (pthread_setspecific(thread_end, stream) != 0) free(stream);
}

/* False if the stream is capturing, or the driver has an error for it. */
static bool find_stream(CUstream handle, struct work_stream *stream) {
  uint64_t id = stream_identify(handle);
  if (!id) return false;
  struct work_stream *place = &known[id % KNOWN_STREAMS];
  if (place->id != id) {
    struct work_stream found = {.id = id};
    if (stream_describe(handle, &found.queue, &found.is_eager) != CUDA_SUCCESS) return false;
    if (handle == CU_STREAM_PER_THREAD) end_with_thread(id);
    *place = found;
  }
  *stream = *place;
  return true;
}

static bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver_table.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Calls */

void work_open(struct work_call *call, enum work_kind kind, uint64_t code, CUstream stream) {
  call->usage = (struct usage){
      .words = call->first_words, .capacity = FIRST_WORDS, .on_stack = call->first_words};
  call->work = (struct work){.kind = kind, .code = code};
  call->stream = stream;
  call->blocks = call->has_unknown_stream = false;
  call->timer = NULL;
  call->pool_count = 0;
}

static void end_in_pools(struct work_call *call) {
  if (call->timer) record_work_end(call->timer);
  call->timer = NULL;
  for (; call->pool_count; call->pool_count--) {
    struct pool *pool = call->pools[call->pool_count - 1].pool;
    pool_end_work(pool, &call->pools[call->pool_count - 1].reach);
    if (!had_pages_away && pool_has_pages_away(pool)) had_pages_away = true;
  }
}

static CUresult begin_in_pools(struct work_call *call) {
  struct work *work = &call->work;
  work->words = call->usage.words;
  work->count = call->usage.count;
  work->store = call->usage.store;
  if (work->kind == WORK_QUERY && !work->count) return CUDA_SUCCESS;
  for (struct device *device = devices(); device; device = device->next) {
    if (!pool_follows_work(device->pool)) continue;
    call->pools[call->pool_count].pool = device->pool;
    int status = pool_begin_work(device->pool, work, &call->pools[call->pool_count].reach);
    if (status != STATUS_OK) return (CUresult)(status > 0 ? status : STATUS_FULL);
    call->pool_count++;
  }
  if (record_is_on()) call->timer = record_work(work);
  return CUDA_SUCCESS;
}

/* The node runs later, when its sources are searched. But the driver validates its spans now. */
static CUresult begin_capture(struct work_call *call) {
  call->work.kind = WORK_CAPTURE;
  CUresult result = begin_in_pools(call);
  end_in_pools(call);
  if (result != CUDA_SUCCESS) return result;
  struct usage spans = {0};
  usage_add_spans(&spans, &call->usage);
  usage_release(&call->usage);
  call->usage = spans;
  call->work.kind = WORK_QUERY;
  return spans.failure != CUDA_SUCCESS ? spans.failure : begin_in_pools(call);
}

/* A call on a stream that the driver will not describe is about to fail, and is reported as a
 * query. Should it succeed after all, work_end makes it a blind spot while its pages are still
 * held. */
static CUresult begin(struct work_call *call) {
  struct usage *usage = &call->usage;
  CUresult result = blind_check();
  bool is_captured = false;
  if (call->work.kind != WORK_QUERY && !find_stream(call->stream, &call->work.stream)) {
    is_captured = is_capturing(call->stream);
    call->has_unknown_stream = !is_captured;
    call->work.kind = WORK_QUERY;
  }
  if (usage->source_count && !is_captured && blind_may_unmap()) sources_search(usage);
  if (result == CUDA_SUCCESS) result = usage->failure;
  if (result == CUDA_SUCCESS && usage->blind_spot) result = blind_keep_mapped(usage->blind_spot);
  if (result != CUDA_SUCCESS) return result;
  return is_captured ? begin_capture(call) : begin_in_pools(call);
}

CUresult work_begin(struct work_call *call) {
  KEEP_ERRNO;
  CUresult result = begin(call);
  return result == CUDA_SUCCESS ? result : work_end(call, result);
}

CUresult work_end(struct work_call *call, CUresult result) {
  KEEP_ERRNO;
  if (call->has_unknown_stream && result == CUDA_SUCCESS)
    (void)blind_keep_mapped("the driver did not describe a stream");
  end_in_pools(call);
  if (call->blocks && call->usage.has_host_end) record_wait();
  usage_release(&call->usage);
  return work_note_result(result);
}

CUresult work_begin_query(struct work_call *call, struct span span) {
  work_open(call, WORK_QUERY, 0, NULL);
  if (!work_is_followed()) return CUDA_SUCCESS;
  usage_add_span(&call->usage, span);
  return work_begin(call);
}

/* Faults */

static bool pages_have_been_away(void) {
  const struct device *device = devices();
  while (device && !pool_has_pages_away(device->pool)) device = device->next;
  return device || had_pages_away;
}

void work_explain_fault(void) {
  static atomic_bool said;
  if (pages_have_been_away() && !atomic_exchange(&said, true))
    log_line(
        LOG_LEVEL_ERROR,
        "a kernel used an illegal address while --fit had pages unmapped; if the program hides "
        "its pointers from gpushim, run it again with GPUSHIM_PAGING=mapped");
}

/* The driver reports a fault only about the current context. */
void work_look_for_fault(void) {
  for (struct context *context = pages_have_been_away() ? contexts() : NULL; context;
       context = context->next) {
    struct context_scope scope;
    unsigned long long id = 0;
    if (work_note_result(context_enter(context, SCOPE_CURRENT | SCOPE_NO_WAIT, &scope))) continue;
    (void)work_note_result(driver_table.cuCtxGetId(NULL, &id));
    context_leave(&scope);
  }
}
