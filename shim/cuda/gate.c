#include "shim/cuda/gate.h"

#include "shim/base/scope.h"
#include "shim/base/wait.h"
#include "shim/cuda/stream.h"

#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In place of the stream of a call that has none. */
#define NO_STREAM ((CUstream)4)
#define LOOK_INTERVAL (MILLISECOND / 10)

struct gate gate_state;
_Thread_local struct gate_user gate_self __attribute__((tls_model("initial-exec")));

static struct passage *_Atomic passages;
static atomic_bool has_asked_kernel;
static _Alignas(CACHE_LINE) atomic_uint unlisted; /* threads inside that could get no record */
static atomic_uint departures;                    /* counts threads that left the closed gate */

static pthread_key_t thread_end;
static bool has_thread_end;

/* A full barrier here would wait for the driver's writes to the card. Without one, the closer may
 * miss its wake-up, and so it looks again every LOOK_INTERVAL. */
static void step_out(void) {
  if (gate_self.passage)
    atomic_store_explicit(&gate_self.passage->stream, NULL, memory_order_release);
  else
    unlisted--;
  if (!gate_state.is_closed) return;
  departures++;
  wake_all(&departures);
}

/* Gives up the record of a thread that ends, which may have been cancelled inside the gate. */
static void vacate(void *passage) {
  if (gate_self.passage != passage) return;
  step_out();
  gate_self.passage->taken = false;
  gate_self.passage = NULL;
  gate_self.depth = 0;
}

static void create_key(void) { has_thread_end = pthread_key_create(&thread_end, vacate) == 0; }

__attribute__((cold)) static struct passage *take_passage(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  if (!has_thread_end) return NULL;
  struct passage *passage = passages;
  while (passage && (passage->taken || atomic_exchange(&passage->taken, true)))
    passage = passage->next;
  if (!passage && (passage = aligned_alloc(_Alignof(struct passage), sizeof *passage))) {
    *passage = (struct passage){.taken = true, .next = passages};
    while (!atomic_compare_exchange_weak(&passages, &passage->next, passage)) continue;
  }
  if (passage) (void)pthread_setspecific(thread_end, passage);
  return passage;
}

/* A thread says that it is inside before it looks at the gate, and the closer does the reverse, so
 * one of them sees the other, given a barrier: see order_entries. Whoever closed the gate opens it
 * again after a bounded time. */
static void step_in(CUstream stream) {
  if (!gate_self.passage) gate_self.passage = take_passage();
  while (true) {
    if (!gate_self.passage) {
      unlisted++;
    } else {
      atomic_store_explicit(&gate_self.passage->stream, stream, memory_order_release);
      atomic_signal_fence(memory_order_seq_cst);
      if (!gate_state.is_light) gate_self.passage->stream = stream;
    }
    if (!gate_state.is_closed) return;
    step_out();
    (void)wait_while(&gate_state.is_closed, true, WAIT_FOREVER);
  }
}

static void note_stall(CUstream stream) {
  uint64_t id = devices() ? stream_identify(stream) : 0;
  struct device *device = NULL;
  struct lane *lane = NULL;
  if (id && stream_lane(stream, id, &device, &lane) == CUDA_SUCCESS) lane_note_stall(lane);
}

void gate_enter(enum gate_kind kind, CUstream stream) {
  bool has_stream = kind == GATE_QUEUES || kind == GATE_STALLS;
  if (!gate_self.depth++) step_in(has_stream ? stream : NO_STREAM);
  if (kind != GATE_RESOLVES && gate_self.passage) gauge_add(&gate_self.passage->calls, 1);
  if (kind != GATE_RESOLVES) devices_seal(has_stream ? stream : NULL);
  if (kind == GATE_STALLS) note_stall(stream);
}

void gate_leave(void) {
  if (!--gate_self.depth) step_out();
}

uint64_t gate_calls(void) {
  uint64_t sum = 0;
  for (const struct passage *passage = passages; passage; passage = passage->next)
    sum += gauge_read(&passage->calls);
  return sum;
}

static bool membarrier(int command) {
  KEEP_ERRNO;
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void gate_lighten(void) {
  if (!atomic_exchange(&has_asked_kernel, true))
    gate_state.is_light = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/* Makes the barrier that other threads leave out in step_in. After it, each of them is either seen
 * inside, or will see what this thread has seen and written. take_passage is a barrier of its own.
 * False if a sandbox has forbidden membarrier meanwhile; the threads then go back to making their
 * own barriers. */
static bool order_entries(void) {
  const struct passage *other = gate_state.is_light ? passages : NULL;
  while (other && (other == gate_self.passage || !other->taken)) other = other->next;
  if (!other || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return true;
  gate_state.is_light = false;
  return false;
}

/* For any stream if it is null. */
static bool sees_call_on(CUstream stream) {
  for (const struct passage *passage = passages; passage; passage = passage->next) {
    CUstream its = passage->stream;
    if (its && passage != gate_self.passage && (!stream || its == stream)) return true;
  }
  return false;
}

bool gate_has_call_on(CUstream stream) {
  return sees_call_on(stream) || (stream && (!order_entries() || sees_call_on(stream)));
}

/* The closer counts as nested, so that its own calls pass. */
bool gate_close(uint64_t deadline) {
  if (gate_self.depth) return false;
  while (atomic_exchange(&gate_state.is_closed, true))
    if (!wait_while(&gate_state.is_closed, true, deadline)) return false;
  gate_self.depth++;
  if (!order_entries()) {
    gate_open();
    return false;
  }
  for (unsigned seen = departures; unlisted || sees_call_on(NULL); seen = departures)
    if (!wait_while(&departures, seen, lesser(deadline, clock_now() + LOOK_INTERVAL)) &&
        clock_now() >= deadline) {
      gate_open();
      return false;
    }
  return true;
}

void gate_open(void) {
  gate_self.depth--;
  gate_state.is_closed = false;
  wake_all(&gate_state.is_closed);
}

void gate_after_fork(void) {
  for (struct passage *passage = passages; passage; passage = passage->next)
    if (passage != gate_self.passage) *passage = (struct passage){.next = passage->next};
  gate_state.is_closed = unlisted = 0;
  gate_state.is_light = has_asked_kernel = false;
}
