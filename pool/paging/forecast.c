/* Finds the period: which earlier stretch of the log the calls are repeating. */
#include "pool/paging/log.h"

/* A shorter operand is the anchor only of a call that has no long one. */
#define LONG_OPERAND MIB

/* A library that picks other kernels for another shape adds or drops a few calls. */
enum { SLIP_MAX = 8 };
enum { MATCH_MAX = 1024, ANCHORS_TRIED = 64, RELATIVES_TRIED = 16 };
/* The log leaves its stretch after this many misses among the last 8 calls, or for one that matches
 * this many calls. A stale word in a kernel's arguments can cause a lone miss, which is no reason
 * to go back by more of the same periods. */
enum { MISSES_TO_JUMP = 3, MATCH_TO_JUMP = 16 };

/* The layout is compared on a sample of the calls, with that of a few periods before. */
enum { LAYOUT_SAMPLES = 64, LAYOUT_PERIODS_MAX = 4 };

/* Growth is compared over this many calls, if there was enough of it. */
enum { SCALE_CALLS = 128, SCALE_MAX = 8 * SAME_SCALE };
#define SCALE_BYTES_MIN (512 * MIB)
/* The mover looks for the next peak in each round, so it goes through the calls in groups. */
enum { GROUP = 32 };

static struct region *find_anchor(const struct reach *reach) {
  struct region *anchor = NULL;
  for (size_t i = 0; i < reach->operand_count; i++) {
    struct region *region = reach->operands[i].region;
    if (!region || !region->last) continue;
    bool is_long = region->span.bytes >= LONG_OPERAND;
    if (!anchor ||
        (is_long == (anchor->span.bytes >= LONG_OPERAND) ? region->last < anchor->last : is_long))
      anchor = region;
  }
  return anchor;
}

/* A library picks its kernel for a matrix product by the shape, which varies with the batch. */
static uint64_t family_of(uint64_t code, const struct reach *reach) {
  enum { TILED_KERNELS = 1 };
  uint64_t bytes = 0;
  uint64_t tiled = 0;
  for (const struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    bytes += hold->bytes;
    tiled += hold->passes > PASS ? hold->bytes : 0;
  }
  return reach->kind == WORK_KERNEL && tiled == bytes ? TILED_KERNELS : code;
}

/* Whether call `number` matches the one a period earlier. Their anchors may differ if each step
 * makes the anchor anew, as it does an activation; the two must then have had about the same
 * age. */
static bool matches(const struct log *log, uint64_t number, uint64_t period) {
  const struct logged_call *call = log_call(log, number);
  const struct logged_call *then = log_call(log, number - period);
  if (call->family != then->family) return false;
  if (call->anchor == then->anchor || !call->anchor || !then->anchor) return true;
  uint64_t age = number - call->anchor_born;
  uint64_t age_then = number - period - then->anchor_born;
  return age <= 2 * period && greater(age, age_then) - lesser(age, age_then) <= period / 2;
}

struct match {
  uint64_t period, length;
};

static void consider(const struct log *log, uint64_t period, struct match *best) {
  if (!period || period > log->now - log->oldest) return;
  uint64_t most = lesser(MATCH_MAX, log->now - log->oldest - period + 1);
  uint64_t length = 0;
  while (length < most && matches(log, log->now - length, period)) length++;
  if (length > best->length) *best = (struct match){period, length};
}

/* Of equal matches, the nearest slip wins, and then the latest stretch. */
static void realign(struct log *log) {
  struct match slip = {0};
  for (uint64_t by = 1; log->period > 2 * by && by <= SLIP_MAX; by++) {
    consider(log, log->period + by, &slip);
    consider(log, log->period - by, &slip);
  }
  struct match best = slip;
  const struct logged_call *call = log_call(log, log->now);
  uint64_t earlier = call->same_anchor;
  for (int i = 0; i < ANCHORS_TRIED && earlier >= log->oldest && best.length < MATCH_MAX; i++) {
    consider(log, log->now - earlier, &best);
    earlier = log_call(log, earlier)->same_anchor;
  }
  earlier = call->same_family;
  for (int i = 0; i < RELATIVES_TRIED && earlier >= log->oldest && best.length < MATCH_MAX; i++) {
    consider(log, log->now - earlier, &best);
    earlier = log_call(log, earlier)->same_family;
  }
  bool is_lost = !log->period || __builtin_popcountll(log->misses & 0xff) >= MISSES_TO_JUMP;
  bool is_more_of_the_same = !is_lost && best.period % log->period == 0 &&
                             __builtin_popcountll(log->misses) < MISSES_TO_JUMP;
  if (best.period != slip.period &&
      (is_lost || (best.length >= MATCH_TO_JUMP && !is_more_of_the_same))) {
    log->period = best.period;
    log->jumped_at = log->now;
    log->misses = 0;
  } else if (slip.period) {
    log->period = slip.period;
  }
}

static uint64_t layout_of(const struct reach *reach) {
  uint64_t sum = 0;
  for (size_t i = 0; i < reach->operand_count; i++)
    if (reach->operands[i].span.bytes >= LONG_OPERAND) sum += reach->operands[i].span.address;
  return sum;
}

/* How many of the last period's samples had other operands that many calls earlier. */
static unsigned layout_changes(const struct log *log, uint64_t back) {
  unsigned count = 0;
  for (uint64_t i = 0; i < LAYOUT_SAMPLES; i++) {
    uint64_t call = log->now - i * log->period / LAYOUT_SAMPLES;
    count += log_call(log, call)->layout != log_call(log, call - back)->layout;
  }
  return count;
}

/* A batch that lives until the next one has been made shifts every later tensor, and so a job's
 * steps often take turns between two layouts. The period then spans both. */
static void span_layouts(struct log *log) {
  uint64_t period = log->period;
  if (period < LAYOUT_SAMPLES || log->now < log->compared_at + period / 4) return;
  log->compared_at = log->now;
  uint64_t periods = (log->now - log->oldest) / period;
  if (periods < 3 || layout_changes(log, period) < LAYOUT_SAMPLES / 4) return;
  for (uint64_t count = 2; count < periods && count <= LAYOUT_PERIODS_MAX; count++) {
    if (layout_changes(log, count * period) > LAYOUT_SAMPLES / 16) continue;
    log->period = count * period;
    log->jumped_at = log->now;
    return;
  }
}

/* A longer batch makes every new tensor longer, which shows within a few layers. */
static void measure_scale(struct log *log) {
  uint64_t then = log->now - log->period;
  if (!log->period || then < log->oldest + SCALE_CALLS) return;
  uint64_t grown =
      minus(log_call(log, log->now)->data_bytes, log_call(log, log->now - SCALE_CALLS)->data_bytes);
  uint64_t grown_then =
      minus(log_call(log, then)->data_bytes, log_call(log, then - SCALE_CALLS)->data_bytes);
  log->scale = grown_then < SCALE_BYTES_MIN ? SAME_SCALE
                                            : lesser(grown * SAME_SCALE / grown_then, SCALE_MAX);
}

static uint64_t fuller(const struct log *log, uint64_t first, uint64_t second) {
  return log_call(log, second)->data_bytes > log_call(log, first)->data_bytes ? second : first;
}

void log_align(struct log *log, uint64_t code, const struct reach *reach, uint64_t data_bytes) {
  struct region *anchor = find_anchor(reach);
  uint64_t family = family_of(code, reach);
  uint64_t *last_in_family = &log->rings->last_in_family[hash_key(family) % FAMILIES_KEPT];
  log->oldest = greater(log->oldest, minus(log->now + 1, CALLS_KEPT));
  *log_call(log, log->now) = (struct logged_call){.code = code,
                                                  .family = family,
                                                  .anchor = anchor ? anchor->serial : 0,
                                                  .anchor_born = anchor ? anchor->born : 0,
                                                  .same_anchor = anchor ? anchor->anchored : 0,
                                                  .same_family = *last_in_family,
                                                  .layout = layout_of(reach),
                                                  .first_operand = log->operand_count,
                                                  .first_touch = log->touch_count,
                                                  .data_bytes = data_bytes,
                                                  .group_peak = log->now};
  uint64_t *group_peak = &log_call(log, round_down(log->now, GROUP))->group_peak;
  *group_peak = fuller(log, *group_peak, log->now);
  *last_in_family = log->now;
  if (anchor) anchor->anchored = log->now;
  if (log->period > log->now - log->oldest) log->period = 0;
  bool is_hit = log->period && matches(log, log->now, log->period);
  log->misses = log->misses << 1 | !is_hit;
  if (!is_hit) realign(log);
  span_layouts(log);
  measure_scale(log);
}

struct growth_ahead log_growth(const struct log *log, uint64_t until) {
  if (!log->period || log->now - log->period < log->oldest)
    return (struct growth_ahead){0, log->now};
  uint64_t then = log->now - log->period;
  uint64_t peak = then;
  uint64_t end = lesser(log->now, minus(until, log->period) + 1);
  for (uint64_t call = then; call < end;) {
    bool is_whole_group = call % GROUP == 0 && call + GROUP <= end;
    peak = fuller(log, peak, is_whole_group ? log_call(log, call)->group_peak : call);
    call += is_whole_group ? GROUP : 1;
  }
  uint64_t bytes = log_call(log, peak)->data_bytes - log_call(log, then)->data_bytes;
  return (struct growth_ahead){bytes * log->scale / SAME_SCALE, peak + log->period};
}
