#include "shim/explain/cost.h"

#include "pool/units.h"
#include "shim/base/sizes.h"
#include "shim/base/text.h"

#include <inttypes.h>

/* A first step can wait for some seconds while host memory is pinned, and the next not at all. */
#define WARNING_WAIT_MIN (5000 * MILLISECOND)

/* The later steps get a percentage of their own if it is this far from that of the run. */
enum { POINTS_TO_DIFFER = 5 };
enum { SUGGESTIONS_MAX = 2 };
/* A kind of data is worth a suggestion if it makes up one part in this many of the traffic, or of
 * the need beyond the card. */
enum { WORTHWHILE_SHARE = 5 };
/* A job that is to fit must leave one part in this many of the card for gaps between its
 * tensors. */
enum { MARGIN_SHARE = 32 };

static uint64_t percent(uint64_t part, uint64_t whole) {
  return (uint64_t)(100.0 * (double)part / (double)greater(whole, 1) + 0.5);
}

uint64_t cost_wait_ns(const struct counters *counters) {
  return lesser(plus(counters->stalled_ns, counters->in_place_ns), counters->run_ns);
}

struct cost_text cost_wait(const struct counters *counters) {
  struct cost_text out = {""};
  uint64_t wait = cost_wait_ns(counters);
  if (wait < MILLISECOND) return out;
  uint64_t share = percent(wait, counters->run_ns);
  APPEND(out.text, "the card waited %s for the bus, %" PRIu64 "%% of the run", time_text(wait).text,
         share);
  uint64_t later_share = percent(counters->later_wait_ns, counters->later_ns);
  if (counters->later_ns &&
      greater(share, later_share) - lesser(share, later_share) >= POINTS_TO_DIFFER)
    APPEND(out.text, " and %" PRIu64 "%% of its later steps", later_share);
  uint64_t derived = minus(wait, counters->stalled_ns);
  if (percent(derived, wait))
    APPEND(out.text, " (%s of that is an estimate, for kernels that read host memory)",
           time_text(derived).text);
  return out;
}

static void add_need(struct cost_text *out, const struct counters *counters) {
  APPEND(out->text, "needed %s", size_text(counters->peak_need).text);
  if (counters->peak_held)
    APPEND(out->text, ", %" PRIu64 "%% of the %s that it had on the card",
           percent(counters->peak_need, counters->peak_held), size_text(counters->peak_held).text);
}

struct cost_text cost_answer(int device, const struct counters *counters) {
  struct cost_text out = {""};
  APPEND(out.text, "on device %d the job ", device);
  add_need(&out, counters);
  APPEND(out.text, ", and took %s of host memory", size_text(counters->peak_host).text);
  struct cost_text wait = cost_wait(counters);
  if (*wait.text) APPEND(out.text, "; %s", wait.text);
  return out;
}

struct cost_text cost_warning(int device, const struct counters *counters) {
  struct cost_text out = {""};
  uint64_t wait = cost_wait_ns(counters);
  if (wait < WARNING_WAIT_MIN || wait <= counters->run_ns / 2) return out;
  APPEND(out.text,
         "this job is slow: device %d has waited for the bus for %" PRIu64 "%% of the run so far",
         device, percent(wait, counters->run_ns));
  APPEND(out.text, ", since the job has ");
  add_need(&out, counters);
  return out;
}

enum suggestion { FOR_SEARCH, FOR_BATCH, FOR_STATE, FOR_WEIGHTS, FOR_CACHE, SUGGESTIONS };

static uint64_t excess(const struct counters *counters) {
  return minus(counters->peak_need, counters->peak_held);
}

/* The largest batch that should fit, as a percentage of this one in steps of 5; or 0 for none. */
static uint64_t batch_that_fits(const struct counters *counters) {
  if (!excess(counters) || counters->other_need > counters->peak_held) return 0;
  uint64_t left =
      minus(counters->batch_need, excess(counters) + counters->peak_held / MARGIN_SHARE);
  return left ? left / (counters->batch_need / 20 + 1) * 5 : 0;
}

/* Each kind's traffic, or 0 if it is not worth a suggestion. The plan moves what is cheapest to
 * move, so the data that makes the job too large comes first even if it has stayed on the card. */
static void weigh(const struct counters *counters, uint64_t weights[SUGGESTIONS]) {
  bool grows =
      counters->traffic_growing > plus(counters->traffic_young, counters->traffic_changing);
  bool is_batch = counters->batch_need > excess(counters) / WORTHWHILE_SHARE;
  /* Young data that does not shrink with the batch is gradients, and an optimiser's temporaries. */
  weights[FOR_BATCH] = is_batch ? counters->traffic_young : 0;
  weights[FOR_STATE] = plus(counters->traffic_changing, is_batch ? 0 : counters->traffic_young);
  weights[FOR_WEIGHTS] = counters->traffic_unchanged;
  weights[FOR_CACHE] = counters->traffic_growing;
  /* A cache that is copied in each step counts as young until its growth has shown. */
  if (grows) weights[FOR_BATCH] = 0;
  uint64_t total = 0;
  for (int i = FOR_BATCH; i < SUGGESTIONS; i++) total = plus(total, weights[i]);
  for (int i = FOR_BATCH; i < SUGGESTIONS; i++)
    if (weights[i] < total / WORTHWHILE_SHARE) weights[i] = 0;
  if (batch_that_fits(counters)) weights[grows ? FOR_CACHE : FOR_BATCH] = UINT64_MAX - 1;
  weights[FOR_SEARCH] = counters->searches ? UINT64_MAX : 0;
}

static void suggest_batch(struct cost_text *out, const struct counters *counters) {
  APPEND(out->text, "Activations take %s: use ", size_text(counters->batch_need).text);
  /* Checkpointing runs the forward pass twice, which adds about a third to a step. It comes first,
   * since it changes no result, and a small batch can leave the card idle. */
  if (counters->later_wait_ns > counters->later_ns / 4)
    APPEND(out->text, "gradient checkpointing if this is training, or else ");
  APPEND(out->text, "a smaller batch");
  uint64_t fits = batch_that_fits(counters);
  if (fits) APPEND(out->text, " (%" PRIu64 "%% of this one should fit)", fits);
  APPEND(out->text, ".");
}

struct cost_text cost_advice(const struct counters *counters) {
  static const char *const texts[SUGGESTIONS] = {
      [FOR_SEARCH] = "The program was ready for an out-of-memory error when it outgrew the card, "
                     "so a search for a batch size has gone too far: search without --fit and "
                     "--spill, or set the size yourself.",
      [FOR_STATE] = "Data that lasts and changes crossed the bus: if that is an optimiser's state, "
                    "use an optimiser with less, such as Adafactor or 8-bit Adam.",
      [FOR_WEIGHTS] = "Weights that never change crossed the bus: store them in fewer bits, or do "
                      "more with each pass over them, such as several requests at once.",
      [FOR_CACHE] = "Data that grows with each step fills the card: if that is a cache of keys and "
                    "values, run fewer sequences at once, or shorter ones."};
  struct cost_text out = {""};
  /* A trial run is mostly start-up, but the advice is for the long one that follows. */
  uint64_t wait = counters->later_wait_ns;
  if (wait <= minus(counters->later_ns, wait) / 10) return out;
  uint64_t weights[SUGGESTIONS];
  weigh(counters, weights);
  for (int given = 0; given < SUGGESTIONS_MAX; given++) {
    enum suggestion best = FOR_SEARCH;
    for (enum suggestion other = FOR_SEARCH; other < SUGGESTIONS; other++)
      if (weights[other] > weights[best]) best = other;
    if (!weights[best]) break;
    weights[best] = 0;
    APPEND(out.text, "%s", given ? " " : "what would be faster? ");
    if (best == FOR_BATCH)
      suggest_batch(&out, counters);
    else
      APPEND(out.text, "%s", texts[best]);
  }
  return out;
}
