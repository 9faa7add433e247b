/* Runs the ladder around a driver call that can run out of memory:
 *
 *   rescue_begin(&rescue, call);
 *   do result = attempt(rescue.effort);
 *   while (rescue_again(&rescue, result));
 *
 * A call that succeeds at once pays for two tests. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/frameworks/framework.h"
#include "shim/neighbours/asks.h"
#include "shim/options/options.h"
#include "shim/rescue/series.h"

#include <string.h>

/* With this much more free than a call wants, it is not for lack of room that it fails. */
#define DRIVERS_MARGIN (32 * MIB)

struct call {
  const char *function;  /* the driver's symbol */
  struct device *device; /* if null, that of `stream` or else of the current context */
  CUstream stream;
  uint64_t bytes; /* 0 if only the driver knows; otherwise the limit counts them */
  uint8_t library;
  bool ordered;      /* the arena serves it */
  bool from_mempool; /* the driver serves it in stream order */
  bool spillable;
  bool for_host; /* it asks for host memory, so the card is to blame only if it is nearly full */
  bool cached_by_frameworks; /* their allocators get their memory by this call */
};

static inline bool call_takes_pages(const struct call *call) {
  return !strcmp(call->function, "cuMemCreate");
}

/* A call that has run out of memory, as things stood then. It may be explained much later. */
struct failed_call {
  struct call call;
  enum framework framework;
  struct ladder_report report;
  uint64_t whole; /* the bytes of all calls of its try */
  uint64_t free, live;
  enum readiness readiness;
  uint64_t stranded; /* in the framework's cache, if its data would have fitted without that */
};

struct rescue {
  struct call call;
  enum effort effort;
  bool engaged; /* nothing below is valid until it is */
  bool climbing, has_requester, has_waiter, deferred;
  bool knows_retry, will_retry;
  uint64_t stranded;  /* what host pages may cover */
  uint64_t garbage;   /* of that, tensors that are yet to be collected */
  uint64_t wait_left; /* ns */
  struct requester requester;
  struct waiter waiter; /* a claim, unless it `has_waiter` */
  struct appeal appeal;
  struct ladder ladder;
};

/* With GPUSHIM_WAIT, a large request does not jump the queue of processes that are waiting. */
void rescue_queue_up(struct rescue *rescue);
bool rescue_climb(struct rescue *rescue, CUresult result);

/* After rescue_begin, for a call with a device that must run out of memory whatever the ladder
 * would find. Returns that code. */
CUresult rescue_refuse(struct rescue *rescue);

/* Who made the call. Slow the first time. */
const struct requester *rescue_requester(struct rescue *rescue);

/* For a framework's request. Slow the first time in a series. */
enum readiness rescue_readiness(struct rescue *rescue);

/* Whether any thread is on the ladder or in the queue. */
bool rescue_is_under_way(void);

/* For a helper: `handle` is a context's. */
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

static inline bool rescue_again(struct rescue *rescue, CUresult result) {
  return (result == CUDA_ERROR_OUT_OF_MEMORY || rescue->engaged) && rescue_climb(rescue, result);
}

/* This thread has got memory from a call that frameworks cache, so its next failure is no retry. */
static inline void rescue_note_success(void) {
  series.asked = 0;
  if (series.eventful) rescue_end_series();
}
