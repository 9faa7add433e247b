/* The recording that tests/unit/policy replays, written to the log under GPUSHIM_MODE=fit with
 * GPUSHIM_LOG=debug. All numbers are decimal.
 *
 *   work N HOST_NS KIND CODE THREADS STREAM_ID ADDRESS:BYTES:OFFSET:PASSES ...
 *   more ADDRESS:BYTES:OFFSET:PASSES ...     the rest of its words
 *   took N NS                                the device's time for work N, once that is known
 *   wait                                     the host has waited for the device
 *   tensor, end-tensor, map or unmap, and then ADDRESS BYTES
 *
 * HOST_NS is the time since the last work or wait, less what the recording took. */
#pragma once

#include "pool/paging.h"

struct recorded_timer;

bool record_is_on(void);

/* Around the driver's call, and only if record_is_on. They write the `work` line, and time the work
 * for its `took` line. Skip record_work_end if record_work returns null. */
struct recorded_timer *record_work(const struct work *work);
void record_work_end(struct recorded_timer *timer);

/* These write a `wait` line and a `what ADDRESS BYTES` line, if the recording is on. record_span
 * takes no lock. */
void record_wait(void);
void record_span(const char *what, struct span span);
