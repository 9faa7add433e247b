/* Reports how a run of the ladder has ended: in the log, the counters, the trace and the
 * statistics. */
#pragma once

#include "shim/rescue/rescue.h"

/* Shows the counters to neighbours, the summary and the trace. */
void publish_counters(struct device *device);

/* Says so once, if the card has spent most of the run waiting for the bus. */
void outcome_warn_if_slow(struct device *device);

/* At exit: says what host memory has cost the job, if it took any, and what would be faster. */
void outcome_report_cost(struct device *device);

/* Puts the card's free memory in the trace, if there is one. It asks the driver. */
void outcome_sample_card(struct device *device);

/* Once there is a device: has a framework's own refusal explained, if the program ends on one. */
void outcome_watch_python(void);

void outcome_note_start(const struct rescue *rescue);

/* Says once for each process what it waits for. */
void outcome_announce_wait(const struct rescue *rescue, uint64_t room);

/* The arena has met a request from pending memory, which the card had no room for. */
void outcome_report_reuse(const struct call *call);

/* Counts and explains a failure. Hold no lock. */
void outcome_report_failure(const struct failed_call *failed);

/* After the last attempt, but for a failure. Hold no lock. */
void outcome_report(struct rescue *rescue, const struct ladder_report *report, CUresult result);
