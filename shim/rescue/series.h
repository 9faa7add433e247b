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
  bool eventful;  /* or else all below is zero */
  unsigned failures;
  uint64_t waited;      /* ns */
  uint64_t least, most; /* the bytes of the sequel that is awaited, or 0 */
  uint64_t stranded;    /* what host pages have covered, on `device` and for `framework` */
  uint64_t garbage;     /* of that, tensors that are yet to be collected */
  struct device *device;
  enum framework framework;
  bool knows_readiness;
  enum readiness readiness;
};

extern _Thread_local struct series series __attribute__((tls_model("initial-exec")));

/* Before a call for so many bytes, while a sequel is awaited. */
void series_resume(uint64_t bytes);

/* The call has failed, and the framework should ask again. */
void series_await_sequel(const struct failed_call *failed);

void series_end(void);

/* Explains the quiet failures whose sequel is overdue, or all of them. Hold no lock. */
void series_explain_overdue(bool all);
