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

#include "shim/cuda/device.h"

#include <stdint.h>

enum gate_kind {
  GATE_RESOLVES,   /* queues nothing; the stream is ignored */
  GATE_QUEUES,     /* work on the stream, which is never null */
  GATE_STALLS,     /* likewise, but the work waits for the host or something external */
  GATE_QUEUES_ALL, /* work that may hold up any stream; the stream is ignored */
};

void gate_enter(enum gate_kind kind, CUstream stream);
void gate_leave(void);

/* An inline fast path for GATE_QUEUES. If gate_enter_lightly returns false, the thread has not
 * entered and must use gate_enter. It is always false while the library is not active. */
static inline bool gate_enter_lightly(CUstream stream);
static inline void gate_leave_lightly(void);

/* Whether another thread is inside the gate, in a call on `stream`. If not, a thread that enters
 * from now on will see every unsealed free that the caller has seen. A null `stream` matches any
 * call, but may miss a thread that is just entering. */
bool gate_has_call_on(CUstream stream);

/* A count, over all threads, that grows with each call that queues work. */
uint64_t gate_calls(void);

/* Holds back other threads' calls until gate_open, and waits for those under way. False, with the
 * gate as it was, at the deadline (on clock_now), if the caller is itself inside the gate, or if
 * membarrier fails. */
bool gate_close(uint64_t deadline);
void gate_open(void);

/* Lets threads enter without a memory barrier, which would wait for the driver's writes to the
 * card. A thread that closes the gate or calls gate_has_call_on then uses membarrier instead. The
 * first call takes milliseconds, so this is for the background thread. */
void gate_lighten(void);

void gate_after_fork(void);

/* The rest is private to the gate. It is in the header so that the fast path can be inlined. */

/* One for each thread that has entered. Records are reused and never freed. */
struct passage {
  _Alignas(2 * CACHE_LINE) _Atomic CUstream stream; /* null while the thread is outside */
  gauge calls;
  atomic_bool taken;
  struct passage *next;
};

extern struct gate {
  _Alignas(CACHE_LINE) atomic_uint is_closed;
  atomic_bool is_light;
} gate_state;

extern _Thread_local struct gate_user {
  struct passage *passage;
  unsigned depth;
} gate_self __attribute__((tls_model("initial-exec")));

static inline bool gate_enter_lightly(CUstream stream) {
  struct passage *passage = gate_self.passage;
  if (gate_self.depth || !passage || (stream == CU_STREAM_PER_THREAD && !has_blocking_streams))
    return false;
  atomic_store_explicit(&passage->stream, stream, memory_order_release);
  atomic_signal_fence(memory_order_seq_cst);
  bool is_clear = gate_state.is_light && !gate_state.is_closed;
  for (const struct device *device = devices(); device; device = device->next)
    is_clear &= !pool_has_unsealed(device->pool);
  gauge_add(&passage->calls, 1);
  if (is_clear)
    gate_self.depth = 1;
  else
    atomic_store_explicit(&passage->stream, NULL, memory_order_release);
  return is_clear;
}

/* Does not wake a thread in gate_close, which polls for that reason. */
static inline void gate_leave_lightly(void) {
  gate_self.depth = 0;
  atomic_store_explicit(&gate_self.passage->stream, NULL, memory_order_release);
}
