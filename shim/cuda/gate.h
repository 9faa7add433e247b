/* The gate: every driver call that queues work or resolves a device address passes it.
 *
 *   gate_enter(kind, stream);
 *   result = the driver's call;
 *   gate_leave();
 *
 * Entering seals the frees that the call could hold up, on the calling thread, and waits while the
 * gate is closed. Calls may nest. Use it only while the library is active, with no lock held. */
#pragma once

#include "shim/driver/driver.h"

enum gate_kind {
  GATE_RESOLVES,   /* queues nothing; the stream is ignored */
  GATE_QUEUES,     /* work on the stream, which is never null */
  GATE_STALLS,     /* the same, and the work waits for the host or the outside */
  GATE_QUEUES_ALL, /* work that may hold up any stream; the stream is ignored */
};

void gate_enter(enum gate_kind kind, CUstream stream);
void gate_leave(void);
