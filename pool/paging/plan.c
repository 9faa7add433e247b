#include "pool/paging/plan.h"

#include <stdlib.h>

/* A pause costs about as much as moving 20 MiB, so each brings more than is needed at once. Pages
 * that come early push others out early, so that is only a part of what is on the host. */
#define BATCH_MIN (64 * MIB)
#define BATCH_MAX GIB
enum { BATCH_SHARE = 8 };

#define NEVER UINT64_MAX

static bool is_needed(const struct candidate *candidate, const struct situation *situation) {
  return situation->launch && candidate->history->needed_by == situation->launch;
}

static int compare_cycles(const void *first, const void *second) {
  uint64_t a = ((const struct candidate *)first)->forecast.cycle;
  uint64_t b = ((const struct candidate *)second)->forecast.cycle;
  return (a > b) - (a < b);
}

/* Temporaries have shorter cycles of their own, so the job's is among the longest. */
static uint64_t find_cycle(struct candidate *candidates, size_t count, uint64_t now) {
  for (size_t i = 0; i < count; i++)
    candidates[i].forecast = history_forecast(candidates[i].history, now);
  qsort(candidates, count, sizeof *candidates, compare_cycles);
  size_t unknown = 0;
  while (unknown < count && !candidates[unknown].forecast.cycle) unknown++;
  return unknown < count ? candidates[unknown + (count - unknown) * 2 / 3].forecast.cycle : 0;
}

/* How many of the job's steps are in the cycle. A cache that is copied as it grows returns to its
 * place only after several, but lasting data is used in each, save for a rare sixteenth at most.
 * The candidates are in the order of their cycles. */
static unsigned count_steps(const struct candidate *candidates, size_t count, uint64_t cycle) {
  uint64_t lasting = 0;
  uint64_t rarer = 0;
  for (size_t i = 0; i < count; i++)
    lasting += candidates[i].forecast.is_lasting ? candidates[i].bytes : 0;
  for (const struct candidate *each = candidates + count; each > candidates;) {
    each--;
    if (!each->forecast.is_lasting) continue;
    uint64_t step = each->forecast.cycle;
    rarer += each->bytes;
    if (rarer >= lasting / 16) return (unsigned)greater((cycle + step / 8) / step, 1);
  }
  return 1;
}

/* Of equally cheap pages, those with the lowest lots belong on the host. They lie evenly among the
 * others, so the bus is busy while the card works and while the program launches. */
static uint32_t lot_of(const struct candidate *candidate) {
  return (uint32_t)(candidate->address / candidate->bytes) * UINT32_C(0x9e3779b9);
}

static bool has_lot(const struct candidate *candidate) {
  return candidate->history->is_cheap && candidate->cost;
}

/* The lowest rank moves first. Pages that cost less in place than a round trip go first, and for
 * good. Of the others, that whose next use is furthest away goes. */
static void rank(struct candidate *candidate, const struct situation *situation, uint64_t cycle,
                 unsigned steps) {
  struct history *history = candidate->history;
  uint64_t distance = lesser(candidate->forecast.distance, UINT32_MAX);
  candidate->cost = history_cost(history, situation->now, cycle);
  if (candidate->cost != COST_UNKNOWN) candidate->cost /= steps;
  candidate->moves = false;
  history->is_cheap = candidate->cost < ROUND_TRIP;
  if (candidate->on_host && is_needed(candidate, situation)) {
    candidate->rank = NEED_NOW - history->need;
  } else if (candidate->on_host) {
    bool will_be_needed = candidate->forecast.is_known && !history->is_cheap;
    candidate->rank = will_be_needed ? NEED_NOW + distance : NEVER;
  } else if (situation->launch && history->last >= situation->launch) {
    candidate->rank = NEVER;
  } else {
    candidate->rank = (lesser(candidate->cost + 2, ROUND_TRIP + 2) / 4 << 32) +
                      (has_lot(candidate) ? lot_of(candidate) : UINT32_MAX - distance);
  }
}

static int compare(const void *first, const void *second) {
  const struct candidate *a = first;
  const struct candidate *b = second;
  if (a->on_host != b->on_host) return a->on_host ? -1 : 1;
  return (a->rank > b->rank) - (a->rank < b->rank);
}

/* The lot below which cheap pages belong on the host, if as many are to be there as now. */
static uint64_t find_host_lots(const struct candidate *candidates, size_t count) {
  uint64_t cheap = 0;
  uint64_t on_host = 0;
  for (const struct candidate *each = candidates; each < candidates + count; each++) {
    cheap += has_lot(each);
    on_host += has_lot(each) && each->on_host;
  }
  return cheap ? (on_host << 32) / cheap : 0;
}

struct plan {
  struct situation situation;
  struct candidate *next, *end; /* on the card, and not yet looked at */
  uint64_t host_lots;
};

static bool may_displace(const struct plan *plan, const struct candidate *coming,
                         const struct candidate *going) {
  const struct situation *situation = &plan->situation;
  if (!coming) return true;
  if (situation->only_into_room) return false;
  if (!is_needed(coming, situation))
    return going->history->is_cheap ||
           going->forecast.distance > 2 * coming->forecast.distance + 4 * (uint64_t)BURST;
  if (coming->history->need == NEED_NOW) return true;
  if (going->history->last < coming->history->since) return true;
  if (!going->history->is_cheap || coming->cost == COST_UNKNOWN) return false;
  return going->cost + 3 * PASS / 4 <= coming->cost ||
         (coming->history->payments == PAYMENTS_MAX && going->cost <= coming->cost + 1 &&
          lot_of(going) < plan->host_lots && lot_of(coming) >= plan->host_lots);
}

/* Sends pages to the host until there is room for `bytes`, or else sends none. */
static bool make_room(struct plan *plan, const struct candidate *coming, uint64_t bytes) {
  struct situation *situation = &plan->situation;
  uint64_t host_room = plus(situation->host_room, coming ? bytes : 0);
  uint64_t gain = 0;
  for (int pass = 0; pass < 2; pass++) {
    gain = 0;
    for (struct candidate *last = plan->next; last < plan->end && situation->room + gain < bytes;
         last++) {
      if (last->moves || last->rank == NEVER || gain + last->bytes > host_room ||
          !may_displace(plan, coming, last))
        continue;
      gain += last->bytes;
      last->moves = pass;
    }
    if (coming && situation->room + gain < bytes) return false;
  }
  while (plan->next < plan->end && plan->next->moves) plan->next++;
  situation->room = minus(situation->room + gain, bytes);
  situation->host_room = host_room - gain;
  return coming || gain;
}

bool plan_moves(struct candidate *candidates, size_t count, struct situation situation) {
  uint64_t on_host = 0;
  size_t host_count = 0;
  if (!count) return false;
  uint64_t cycle = find_cycle(candidates, count, situation.now);
  unsigned steps = count_steps(candidates, count, cycle);
  for (size_t i = 0; i < count; i++) {
    rank(&candidates[i], &situation, cycle, steps);
    host_count += candidates[i].on_host;
    on_host += candidates[i].on_host ? candidates[i].bytes : 0;
  }
  qsort(candidates, count, sizeof *candidates, compare);
  struct plan plan = {situation, candidates + host_count, candidates + count,
                      find_host_lots(candidates, count)};
  if (situation.wanted) return make_room(&plan, NULL, situation.wanted);

  uint64_t batch = greater(BATCH_MIN, lesser(on_host / BATCH_SHARE, BATCH_MAX));
  uint64_t fetched = 0;
  for (struct candidate *coming = candidates; coming < candidates + host_count; coming++) {
    bool needed = is_needed(coming, &situation);
    if (!needed && (!fetched || coming->rank == NEVER ||
                    (fetched >= batch && plan.situation.room < coming->bytes)))
      break;
    coming->moves = make_room(&plan, coming, coming->bytes);
    if (!coming->moves && !needed) break;
    fetched += coming->moves ? coming->bytes : 0;
  }
  return fetched;
}
