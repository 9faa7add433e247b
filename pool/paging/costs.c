#include "pool/paging/pager.h"

#include <stdlib.h>

/* A pass over fewer bytes is too short to be told from the cost of a launch. */
#define TIMED_MIN (64 * MIB)
#define LAUNCH_MAX (10 * MICROSECOND)
/* A call is timed with those after it, since it may only prepare their pointers. */
enum { CALLS_IN_A_SAMPLE = 3 };
/* The calls between two samples start at FIRST_INTERVAL, and double up to DOUBLINGS times. */
enum { FIRST_INTERVAL = 32, DOUBLINGS = 7 };

bool costs_meet(struct costs *costs, uint64_t code) {
  size_t place = hash_key(code) % COSTS_KEPT;
  /* Two kernels with one hash would be new at every step. */
  enum { PROBES = 8 };
  for (int i = 0; i < PROBES; i++, place = (place + 1) % COSTS_KEPT) {
    if (costs->codes[place] == code) return false;
    if (!costs->codes[place]) break;
  }
  costs->codes[costs->codes[place] ? hash_key(code) % COSTS_KEPT : place] = code;
  return true;
}

static struct cost *cost_of(struct costs *costs, uint64_t key) {
  return &costs->table[hash_key(key) % COSTS_KEPT];
}

static uint64_t magnitude(uint64_t number) { return (uint64_t)__builtin_clzll(number | 1); }

/* The time for one pass over the pages of an operand that the call is likely to use. */
static uint64_t pass_ns(const struct pager *pager, const struct reach *reach, struct span span,
                        uint64_t *bytes) {
  uint64_t ns = 0;
  *bytes = 0;
  PAGES_EACH (mapping, pager->pages, span) {
    const struct movable *page = mapping->page->movable;
    if (!page) continue;
    bool is_in_place = movable_is_mapped(page) ? !movable_is_on_card(page) : page->prefers_host;
    uint64_t rate = is_in_place ? pager->costs.bus_rate : pager->budget->settings.card_rate;
    *bytes += reach->holds[page->hold].bytes;
    ns += reach->holds[page->hold].bytes * MILLISECOND / greater(rate, 1);
  }
  return ns;
}

struct timing *timing_new(enum timed kind) {
  struct timing *timing = malloc(sizeof *timing);
  if (timing) *timing = (struct timing){.kind = kind};
  return timing;
}

static struct timing *timing_for(uint64_t key) {
  struct timing *timing = timing_new(TIMED_CALL);
  if (timing) timing->key = key;
  return timing;
}

/* A shorter operand may have been read in full in the same time. */
static void limit_passes(const struct pager *pager, struct reach *reach, uint64_t share,
                         uint64_t longest) {
  for (size_t i = 0; i < reach->operand_count; i++) {
    struct span span = reach->operands[i].span;
    uint64_t its_share = share * longest / span.bytes;
    if (its_share < PASS) reach_limit_passes(pager, reach, span, (uint32_t)its_share);
  }
}

static void end_sample(struct pager *pager, struct cost *cost, unsigned calls) {
  if ((cost->calls_left = (uint8_t)minus(cost->calls_left, calls))) return;
  uint8_t share = (uint8_t)lesser(PASS, 1 + cost->took_ns * PASS / greater(cost->pass_ns, 1));
  pager->is_unsettled |= (2 * share < PASS) != (2 * cost->shares[0] < PASS);
  cost->shares[1] = cost->shares[0];
  cost->shares[0] = share;
}

/* Null unless a sample with that key is under way. */
static struct cost *sampled(struct costs *costs, uint64_t key) {
  struct cost *cost = cost_of(costs, key);
  return cost->key == key && cost->calls_left ? cost : NULL;
}

struct timing *costs_apply(struct pager *pager, const struct work *work, struct reach *reach) {
  if (work->kind != WORK_KERNEL || !pager->is_short) return NULL;
  struct track *track = reach->track;
  struct span longest = {0};
  for (size_t i = 0; i < reach->operand_count; i++)
    if (reach->operands[i].span.bytes > longest.bytes) longest = reach->operands[i].span;
  uint64_t bytes = 0;
  uint64_t ns = longest.bytes >= TIMED_MIN ? pass_ns(pager, reach, longest, &bytes) : 0;
  unsigned following = track->timed_calls;
  track->timed_calls = bytes < TIMED_MIN ? (unsigned)minus(following, 1) : 0;
  if (bytes < TIMED_MIN) return following ? timing_for(track->timed_key) : NULL;
  /* A call with a long operand of its own is no part of an earlier one's sample. */
  struct cost *cost = following ? sampled(&pager->costs, track->timed_key) : NULL;
  if (cost) end_sample(pager, cost, following);

  uint64_t key = work->code ^ magnitude(work->threads) << 50 ^ magnitude(bytes) << 56;
  cost = cost_of(&pager->costs, key);
  if (cost->key != key) *cost = (struct cost){.key = key, .shares = {PASS, PASS}};
  /* Noise can only lengthen a sample, so the smaller share counts. */
  limit_passes(pager, reach, lesser(cost->shares[0], cost->shares[1]), longest.bytes);
  /* A sample's times come only once the device has got there, or never if a timer has failed. */
  uint64_t interval = (uint64_t)FIRST_INTERVAL << (cost->calls_left ? DOUBLINGS : cost->samples);
  if (cost->timed_at && pager->log.now < cost->timed_at + interval) return NULL;
  if (cost->samples < DOUBLINGS) cost->samples++;
  cost->pass_ns = ns;
  cost->took_ns = 0;
  cost->timed_at = pager->log.now;
  cost->calls_left = CALLS_IN_A_SAMPLE;
  track->timed_key = key;
  track->timed_calls = CALLS_IN_A_SAMPLE - 1;
  return timing_for(key);
}

struct timing *timing_start(struct pager *pager, struct timing *timing, struct queue queue) {
  if (!timing) return NULL;
  timing->queue = queue;
  timing->started = budget_now(pager->budget);
  if (pager->budget->backend->timer_start(queue, &timing->timer) == STATUS_OK) return timing;
  free(timing);
  return NULL;
}

void timing_stop(struct pager *pager, struct timing *timing) {
  if (!timing) return;
  if (pager->budget->backend->timer_stop(timing->queue, timing->timer) != STATUS_OK) {
    free(timing);
    return;
  }
  pager_lock(pager);
  list_append(&pager->costs.timings, &timing->member);
  pager_unlock(pager);
}

static void learn(struct pager *pager, const struct timing *timing, uint64_t ns) {
  struct costs *costs = &pager->costs;
  accounts_note_timing(pager, timing, ns);
  if (timing->kind == TIMED_COPY) costs->bus_rate = timing->bytes * MILLISECOND / greater(ns, 1);
  struct cost *cost = timing->kind == TIMED_CALL ? sampled(costs, timing->key) : NULL;
  if (!cost) return;
  costs->least_ns = costs->least_ns ? lesser(costs->least_ns, ns) : ns;
  cost->took_ns += ns - lesser(costs->least_ns, LAUNCH_MAX);
  end_sample(pager, cost, 1);
}

/* The timings of a stream end in order, so most looks stop at the first. One that has not ended
 * goes to the back if it is old, so that a stream which stands still holds up no other. */
void costs_collect(struct pager *pager) {
  const struct budget *budget = pager->budget;
  struct costs *costs = &pager->costs;
  if (pthread_mutex_trylock(&costs->reader_lock)) return;
  pager_lock(pager);
  for (int status = STATUS_OK; status != STATUS_BUSY && !list_is_empty(&costs->timings);) {
    struct timing *timing = OWNER(list_take_first(&costs->timings), struct timing, member);
    pager_unlock(pager);
    uint64_t ns = 0;
    status = budget->backend->timer_read(timing->queue, timing->timer, &ns);
    pager_lock(pager);
    if (status == STATUS_OK) learn(pager, timing, ns);
    bool is_old = budget_now(budget) - timing->started > 1000 * MILLISECOND;
    if (status == STATUS_BUSY)
      list_insert_after(is_old ? costs->timings.previous : &costs->timings, &timing->member);
    else
      free(timing);
  }
  pager_unlock(pager);
  unlock(&costs->reader_lock);
}

void costs_close_context(struct pager *pager, const void *context) {
  lock(&pager->costs.reader_lock);
  pager_lock(pager);
  LIST_EACH (link, &pager->costs.timings) {
    struct timing *timing = OWNER(link, struct timing, member);
    if (context && timing->queue.context != context) continue;
    list_remove(link);
    free(timing);
  }
  pager_unlock(pager);
  unlock(&pager->costs.reader_lock);
}
