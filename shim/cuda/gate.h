/* The gate: every driver call that queues work or resolves a device address passes it.
 *
 *   gate_enter(kind, stream);
 *   result = the driver's call;
 *   gate_leave();
 *
 * Entering waits while the gate is closed, and seals the frees that the call could hold up, on the
 * calling thread. With the gate open and nothing to seal, a thread writes only a cache line of its
 * own. Calls may nest. Use it only while the library is active, with no lock held. */
#pragma once

#include "shim/driver/driver.h"

#include <stdint.h>

enum gate_kind {
  GATE_RESOLVES,   /* queues nothing; the stream is ignored */
  GATE_QUEUES,     /* work on the stream, which is never null */
  GATE_STALLS,     /* the same, and the work waits for the host or the outside */
  GATE_QUEUES_ALL, /* work that may hold up any stream; the stream is ignored */
};

void gate_enter(enum gate_kind kind, CUstream stream);
void gate_leave(void);

/* Whether another thread is inside the gate, in a call on this stream. If not, one that enters now
 * finds the frees that the caller has seen unsealed. For any stream if it is null, and then a
 * thread that is just entering may be missed. */
bool gate_has_call_on(CUstream stream);

/* Holds back other threads' calls until gate_open, and waits for those under way. False, with the
 * gate as it was, if that is not done by the deadline on clock_now. */
bool gate_close(uint64_t deadline);
void gate_open(void);

/* Lets threads queue work without a memory barrier, which would wait for the driver's writes to the
 * card; whoever looks for them has the kernel make it instead. The first call takes milliseconds,
 * so this is for the background thread. */
void gate_lighten(void);

void gate_after_fork(void);
