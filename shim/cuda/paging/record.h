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

/* Around the driver's call, and only if the recording is on. A null result needs no end. */
struct recorded_timer *record_work(const struct work *work);
void record_work_end(struct recorded_timer *timer);

/* These two do nothing unless it is on. The second takes no lock. */
void record_wait(void);
void record_span(const char *what, struct span span);
