#include "shim/cuda/capture.h"

#include "shim/base/clock.h"
#include "shim/options/options.h"

#include <stdlib.h>

struct capture {
  CUstream stream;
  pthread_t thread;
  const struct context *context;
  bool strict, global;
  struct capture *next;
};

_Atomic unsigned capture_count;
_Atomic unsigned strict_capture_count;

static _Atomic unsigned global_count;
static struct capture *captures;
static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER;

/* The program must not be left in our mode, so a failure gets a second try. */
static CUstreamCaptureMode exchange_mode(CUstreamCaptureMode mode) {
  if (driver_table.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS)
    (void)driver_table.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

CUstreamCaptureMode capture_relax(void) { return exchange_mode(CU_STREAM_CAPTURE_MODE_RELAXED); }

void capture_restore(CUstreamCaptureMode mode) {
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) (void)exchange_mode(mode);
}

bool capture_binds_this_thread(void) {
  CUstreamCaptureMode mode = capture_relax();
  capture_restore(mode);
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL && global_count) return true;
  pthread_mutex_lock(&captures_lock);
  const struct capture *own = captures;
  while (own && !(own->strict && pthread_equal(own->thread, pthread_self()))) own = own->next;
  pthread_mutex_unlock(&captures_lock);
  return own;
}

static void free_token(CUdeviceptr token, CUstream stream) {
  CUstreamCaptureMode mode = capture_relax();
  (void)driver_table.cuMemFreeAsync(token, stream);
  capture_restore(mode);
}

bool capture_allows_allocation(CUstream stream) {
  CUdeviceptr token = 0;
  CUresult result = driver_table.cuMemAllocAsync(&token, 1, stream);
  if (result == CUDA_SUCCESS) free_token(token, stream);
  return result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult capture_result_of_free(struct device *device, CUstream stream) {
  const struct context *context = context_on(device);
  if (!context) return CUDA_SUCCESS;
  CUstream order = stream ? stream : context->stream;
  CUdeviceptr token = 0;
  CUstreamCaptureMode mode = capture_relax();
  CUresult made = driver_table.cuMemAllocAsync(&token, 1, order);
  capture_restore(mode);
  if (made != CUDA_SUCCESS) return CUDA_SUCCESS;
  CUresult result =
      stream ? driver_table.cuMemFreeAsync(token, stream) : driver_table.cuMemFree_v2(token);
  if (result != CUDA_SUCCESS) free_token(token, order);
  return result;
}

static struct context *context_of(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUcontext handle = NULL;
  bool known = driver_table.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
               status == CU_STREAM_CAPTURE_STATUS_NONE &&
               driver_table.cuStreamGetCtx(stream, &handle) == CUDA_SUCCESS;
  return known ? context_get(handle, NULL) : NULL;
}

/* A capture that cannot be recorded counts for ever, which only makes the library forward more. */
struct capture *capture_before_begin(CUstream stream, CUstreamCaptureMode mode) {
  bool strict = mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  struct context *context = context_of(stream);
  capture_count++;
  strict_capture_count += strict;
  uint64_t deadline = clock_now() + greater(options.drain_timeout, 30 * CLOCK_SECOND);
  for (unsigned waiters = 0; context && (waiters = context->waiters) && clock_now() < deadline;)
    (void)wait_while(&context->waiters, waiters, deadline);
  /* An event that is recorded on the stream from now on would become a part of the graph. */
  devices_seal(stream);
  devices_seal(NULL);
  struct capture *capture = malloc(sizeof *capture);
  bool global = mode == CU_STREAM_CAPTURE_MODE_GLOBAL || (strict && !capture);
  global_count += global;
  if (capture) *capture = (struct capture){stream, pthread_self(), context, strict, global, NULL};
  return capture;
}

static void end(struct capture *capture) {
  strict_capture_count -= capture->strict;
  global_count -= capture->global;
  capture_count--;
  free(capture);
}

void capture_after_begin(struct capture *capture, bool begun) {
  if (!capture) return;
  if (!begun) {
    end(capture);
    return;
  }
  pthread_mutex_lock(&captures_lock);
  capture->next = captures;
  captures = capture;
  pthread_mutex_unlock(&captures_lock);
}

static bool is_on(const struct capture *capture, CUstream stream) {
  return capture->stream == stream &&
         (stream != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

static void forget(CUstream stream, const struct context *context) {
  if (!capture_is_running()) return;
  pthread_mutex_lock(&captures_lock);
  for (struct capture **place = &captures; *place;) {
    struct capture *capture = *place;
    if (context ? capture->context == context : is_on(capture, stream)) {
      *place = capture->next;
      end(capture);
    } else {
      place = &capture->next;
    }
  }
  pthread_mutex_unlock(&captures_lock);
}

void capture_forget_stream(CUstream stream) { forget(stream, NULL); }
void capture_forget_context(const struct context *context) { forget(NULL, context); }
