#include "cli/summary.h"

#include "cli/text.h"
#include "pool/units.h"
#include "shim/base/sizes.h"
#include "shim/explain/cost.h"
#include "shim/neighbours/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct totals {
  uint64_t processes;
  uint64_t uses;       /* one for each process and card */
  uint64_t unfinished; /* of those */
  struct counters counters;
  struct record costliest; /* of those that used host memory, the one that waited longest */
};

/* Peaks of different processes may not coincide, so amounts take the largest and do not add up. */
static uint64_t combine(enum unit unit, uint64_t a, uint64_t b) {
  if (unit != UNIT_BYTES) return a + b;
  return a > b ? a : b;
}

static void add(void *context, const struct record_key *key, const struct record *record) {
  struct totals *totals = context;
  if (key->kind == RECORD_SEEN) totals->processes++;
  if (key->kind != RECORD_USE) return;
  totals->uses++;
  if (cost_is_due(&record->counters) &&
      cost_wait_ns(&record->counters) >= cost_wait_ns(&totals->costliest.counters))
    totals->costliest = *record;
  totals->unfinished += !record->finished;
#define X(name, unit, help)                                                                        \
  totals->counters.name = combine(unit, totals->counters.name, record->counters.name);
  COUNTERS(X)
#undef X
}

static const char *scan_all(const char *path, struct scan *scan) {
  struct folder folder = {0};
  (void)snprintf(folder.path, sizeof folder.path, "%s", path);
  scan->keep_dead = true;
  return folder_scan(&folder, scan);
}

/* The pool, the queue and fit save jobs without any call failing first. So for a job that never ran
 * out, a count of no rescues would not mean that gpushim did nothing. */
static void print_peak(const struct counters *counters) {
  char rescues[48] = "";
  char time[80] = "";
  if (counters->rescues || counters->failures)
    (void)snprintf(rescues, sizeof rescues, "%" PRIu64 " rescue%s, ", counters->rescues,
                   plural(counters->rescues));
  if (counters->waited_ns >= MILLISECOND)
    (void)snprintf(time, sizeof time, ", %s spent on getting memory back",
                   time_text(counters->waited_ns).text);
  say("peak %s, %s%" PRIu64 " failure%s%s", size_text(counters->peak_held).text, rescues,
      counters->failures, plural(counters->failures), time);
}

static void print_totals(const struct totals *totals) {
  const struct record *costliest = &totals->costliest;
  bool has_cost = cost_is_due(&costliest->counters);
  if (!has_cost || totals->counters.failures) print_peak(&totals->counters);
  if (has_cost) say("%s", cost_answer(costliest->ordinal, &costliest->counters).text);
  struct cost_text advice = cost_advice(&costliest->counters);
  if (*advice.text) say("%s", advice.text);
  if (totals->uses > 1)
    say("%" PRIu64 " process%s used CUDA; %s", totals->processes,
        totals->processes == 1 ? "" : "es",
        has_cost ? "the need and the wait are those of the one that waited longest"
                 : "the peak is the most that one had on one card");
  if (totals->unfinished)
    say("a process ended abruptly or is still running, so its last 0.1 s may be missing");
}

void summary_print(const char *folder) {
  struct totals totals = {0};
  const char *cause = scan_all(folder, &(struct scan){.visit = add, .context = &totals});
  if (cause)
    say("no summary: cannot read \"%s\": %s", folder, cause);
  else if (totals.uses)
    print_totals(&totals);
  else if (totals.processes)
    say("CUDA was used, but no allocation was recorded");
  else
    say("no CUDA call was seen; if the command uses a GPU, run: gpushim doctor");
}

static void move(void *context, const struct record_key *key, const struct record *record) {
  (void)record;
  const char *const *folders = context;
  char *from = format("%s/%s", folders[0], record_name(key).text);
  char *to = format("%s/%s", folders[1], record_name(key).text);
  (void)rename(from, to);
  free(to);
  free(from);
}

void summary_hand_over(const char *folder, const char *enclosing) {
  const char *folders[] = {folder, enclosing};
  scan_all(folder, &(struct scan){.visit = move, .context = folders});
}
