/* A series: the driver calls that one thread makes for one request of a framework. It spans the
 * retries, the ever smaller requests, and the pages that are all created before any is mapped.
 *
 * Its calls share one GPUSHIM_WAIT, and it counts as a failure only if its last call fails. A
 * failed call that the framework should retry is not reported, unless no retry comes. */
#pragma once

#include "shim/frameworks/framework.h"

struct device;
struct failed_call;

struct series {
  uint64_t asked; /* bytes, in all calls of the current try */
  bool eventful;  /* if false, all the fields below are zero */
  unsigned failures;
  uint64_t waited; /* ns */
  /* After a failed call: the range of sizes, in bytes, that counts as its sequel, which is the
   * framework's retry or smaller request. Both are 0 if no sequel is awaited. */
  uint64_t least, most;
  uint64_t stranded; /* bytes that host pages have covered, on `device` and for `framework` */
  uint64_t garbage;  /* the part of `stranded` that is garbage yet to be collected */
  struct device *device;
  enum framework framework;
  bool knows_readiness;
  enum readiness readiness;
};

extern _Thread_local struct series series __attribute__((tls_model("initial-exec")));

/* Call before an allocation of `bytes` while a sequel is awaited. If this is the sequel, the quiet
 * failure is dropped. Otherwise that failure is reported, and the series ends. */
void series_resume(uint64_t bytes);

/* The call has failed, and the framework is expected to ask again. Stores the call as a quiet
 * failure: one that is reported only if no sequel comes. */
void series_await_sequel(const struct failed_call *failed);

void series_end(void);

/* Reports every thread's quiet failures whose sequel is overdue; or with `all`, every one of them.
 * Hold no lock. */
void series_explain_overdue(bool all);
