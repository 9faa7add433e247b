/* Runs the ladder around a driver call that can run out of memory:
 *
 *   rescue_begin(&rescue, call);
 *   do result = attempt(rescue.effort);
 *   while (rescue_again(&rescue, result));
 *
 * If the first attempt succeeds, only the inline tests below run. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/frameworks/framework.h"
#include "shim/neighbours/asks.h"
#include "shim/options/options.h"
#include "shim/rescue/series.h"

#include <string.h>

/* The driver may refuse the last bytes that it counts as free. A call that fails with this much
 * more free than it wants did not fail for lack of room. */
#define DRIVERS_MARGIN (32 * MIB)

struct call {
  const char *function;  /* the driver's symbol */
  struct device *device; /* if null, the device of `stream`, or else of the current context */
  CUstream stream;
  /* 0 if only the driver knows the size; otherwise it counts against GPUSHIM_LIMIT */
  uint64_t bytes;
  uint8_t library;
  bool ordered;      /* the arena serves it */
  bool from_mempool; /* the driver serves it in stream order */
  bool spillable;
  bool for_host; /* it asks for host memory, so the card is to blame only if it is nearly full */
  bool cached_by_frameworks; /* frameworks' caching allocators get their memory by this call */
};

static inline bool call_takes_pages(const struct call *call) {
  return !strcmp(call->function, "cuMemCreate");
}

/* A snapshot of a call that has run out of memory. It may be explained much later. */
struct failed_call {
  struct call call;
  enum framework framework;
  struct ladder_report report;
  uint64_t whole; /* the bytes of all calls in the framework's current try: `series.asked` */
  uint64_t free, live;
  enum readiness readiness;
  /* unused in the framework's cache; set only if the data would fit without that waste */
  uint64_t stranded;
};

struct rescue {
  struct call call;
  enum effort effort;
  bool engaged; /* the call has failed or has queued; the fields below are valid only then */
  bool climbing, has_requester, has_waiter, deferred;
  bool knows_retry, will_retry;
  uint64_t stranded;  /* bytes that host pages may cover: see cover.h */
  uint64_t garbage;   /* the part of `stranded` that is garbage yet to be collected */
  uint64_t wait_left; /* ns */
  struct requester requester;
  struct waiter waiter; /* a place in the queue if `has_waiter`, and otherwise at most a claim */
  struct appeal appeal;
  struct ladder ladder;
};

/* For rescue_begin. With GPUSHIM_WAIT, a large request waits behind the processes that are already
 * queued for the card, before its first attempt. */
void rescue_queue_up(struct rescue *rescue);
/* The slow path of rescue_again. */
bool rescue_climb(struct rescue *rescue, CUresult result);

/* Use after rescue_begin, instead of the loop, to fail a call without climbing the ladder.
 * `call.device` must be set. Returns CUDA_ERROR_OUT_OF_MEMORY. */
CUresult rescue_refuse(struct rescue *rescue);

/* Who made the call. Slow the first time. */
const struct requester *rescue_requester(struct rescue *rescue);

/* Whether the program is ready for the error, for a call from a framework's allocator. Slow the
 * first time in a series. */
enum readiness rescue_readiness(struct rescue *rescue);

/* Whether any thread is on the ladder or in the queue. */
bool rescue_is_under_way(void);

/* Makes the CUcontext `handle` current. It is the `enter` function for flush.h's helpers. */
void rescue_make_current(void *handle);

void rescue_end_series(void);

static inline void rescue_begin(struct rescue *rescue, struct call call) {
  rescue->call = call;
  rescue->effort = EFFORT_PLAIN;
  rescue->engaged = false;
  if (call.cached_by_frameworks) {
    if (series.most) series_resume(call.bytes);
    series.asked += call.bytes;
  }
  if (call.bytes >= 32 * MIB && options.wait) rescue_queue_up(rescue);
}

/* True if the caller should make another attempt, with `rescue->effort`. */
static inline bool rescue_again(struct rescue *rescue, CUresult result) {
  return (result == CUDA_ERROR_OUT_OF_MEMORY || rescue->engaged) && rescue_climb(rescue, result);
}

/* Call when this thread has got memory from a call that is `cached_by_frameworks`. That ends its
 * series, so its next failure does not count as a retry. */
static inline void rescue_note_success(void) {
  series.asked = 0;
  if (series.eventful) rescue_end_series();
}
