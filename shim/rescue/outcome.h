/* Reports how a run of the ladder has ended: in the log, the counters, the trace and the
 * statistics. */
#pragma once

#include "shim/rescue/rescue.h"

/* Shows the counters to neighbours, the summary and the trace. */
void publish_counters(struct device *device);

/* Warns, once for each device, if the card has spent most of the run waiting for the bus. */
void outcome_warn_if_slow(struct device *device);

/* At exit: says what host memory has cost the job, if it took any, and what would be faster. */
void outcome_report_cost(struct device *device);

/* Puts the card's free memory in the trace, if there is one. It asks the driver. */
void outcome_sample_card(struct device *device);

/* Call once there is a device. Arranges to explain the script's lists of holders, and an error from
 * a framework's own memory limit if the program ends on one. */
void outcome_watch_python(void);

/* Gives the trace a sample of the counters as the ladder starts. */
void outcome_note_start(const struct rescue *rescue);

/* Logs, once for each process, that a call waits for other processes. `room` is the card's free
 * bytes. */
void outcome_announce_wait(const struct rescue *rescue, uint64_t room);

/* Counts and logs a rescue: the card had no room for the request, and the arena met it from pending
 * memory. */
void outcome_report_reuse(const struct call *call);

/* Counts and explains a failure. Hold no lock. */
void outcome_report_failure(const struct failed_call *failed);

/* Call after the last attempt, whatever its result. Reports the steps that ran, and the rescue if
 * the call succeeded; a failure is left to outcome_report_failure. Hold no lock. */
void outcome_report(struct rescue *rescue, const struct ladder_report *report, CUresult result);
