/* GPUSHIM_TRACE: a stream of events that Perfetto and `gpushim report` read (docs/formats.md).
 *
 * An event is queued in memory and reaches the file at the next trace_flush. None is dropped: the
 * thread that finds the queue full writes it out. At the size cap, or after a write error, one
 * warning is logged and tracing ends.
 *
 * Every call is thread-safe, keeps errno and does nothing while tracing is off. None takes a lock
 * of the pool or of the loader, so events may be recorded under the pool's locks. Strings are
 * copied, and times come from clock_now. */
#pragma once

#include "pool/traffic.h"
#include "shim/base/counters.h"
#include "shim/frameworks/holders.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TRACE_VERSION = 1 };

enum trace_kind {
  TRACE_PLAIN,   /* cuMemAlloc */
  TRACE_ORDERED, /* cuMemAllocAsync */
  TRACE_MAPPED,  /* cuMemCreate; the address is the handle */
};

extern atomic_bool trace_is_on;

static inline bool trace_enabled(void) {
  return atomic_load_explicit(&trace_is_on, memory_order_relaxed);
}

/* Call at the first use of a device. Later calls do nothing. */
void trace_open(void);

/* Names a card and gives its size. Call once for each, when the process first uses it. */
void trace_device(const struct card *card);

/* Readers compute the live bytes from allocate and free events. So a free must repeat the bytes and
 * the library of its allocation, and a block that dies with its context needs a free too. */
void trace_allocate(int device, uint64_t address, uint64_t bytes, enum trace_kind kind,
                    uint8_t library);
void trace_free(int device, uint64_t address, uint64_t bytes, uint8_t library);

/* A sample that differs from the device's last one only in its time is left out. */
void trace_counters(int device, const struct counters *counters);
void trace_paging(int device, const struct traffic *traffic);

/* At exit: a last sample of the counters, with the texts of cost_answer and cost_advice. `advice`
 * may be empty. */
void trace_cost(int device, const struct counters *counters, const char *answer,
                const char *advice);

/* A step of the ladder ran, and recovered so many bytes. */
void trace_step(int device, const char *step, uint64_t start_ns, uint64_t end_ns,
                uint64_t recovered);

/* The device was paused, and `bytes` moved between the card and the host. */
void trace_pause(int device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes);

/* `function` is the driver's, and `bytes` is 0 if unknown. A failure is flushed at once. */
void trace_rescue(int device, const char *function, uint64_t bytes, uint8_t library);
void trace_failure(int device, const char *function, uint64_t bytes, uint8_t library);

/* A sample that equals the device's last one is left out. */
void trace_framework(int device, uint64_t tensors, uint64_t cache);
void trace_card(int device, uint64_t free, uint64_t others);

/* The cause of a failure, and its `count` cures. Flushed at once. */
void trace_diagnosis(int device, const char *text, const char *const *cures, size_t count);

void trace_holders(const struct holder_list *list);

/* Makes no system call when nothing is queued. */
void trace_flush(void);

/* Flushes a trace that goes to a regular file. One that goes to a pipe, a socket or a device could
 * block on its reader, so it has a thread of its own that flushes. */
void trace_tick(void);

void trace_close(void);

/* In the child: leaves the parent's file alone. Tracing is off until the child's trace_open. */
void trace_after_fork(void);
