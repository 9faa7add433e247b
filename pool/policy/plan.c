#include "pool/policy/plan.h"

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

/* The lowest rank moves first. */
static void rank(struct candidate *candidate, const struct situation *situation) {
  const struct history *history = candidate->history;
  struct forecast forecast = history_forecast(history, situation->now);
  candidate->distance = forecast.distance;
  candidate->moves = false;
  if (candidate->on_host && is_needed(candidate, situation)) {
    candidate->rank = NEED_NOW - history->need;
  } else if (candidate->on_host) {
    bool will_be_needed = forecast.is_known && !history->is_settled && situation->launch;
    candidate->rank = will_be_needed ? NEED_NOW + forecast.distance : NEVER;
  } else if (situation->launch && history->last >= situation->launch) {
    candidate->rank = NEVER;
  } else {
    /* A page that kernels only stream over need not come back. */
    uint64_t worth = history->is_reread
                         ? forecast.distance
                         : forecast.distance * 2 + (forecast.is_known ? forecast.interval : 0);
    candidate->rank = NEVER - 1 - worth;
  }
}

static int compare(const void *first, const void *second) {
  const struct candidate *a = first;
  const struct candidate *b = second;
  if (a->on_host != b->on_host) return a->on_host ? -1 : 1;
  return (a->rank > b->rank) - (a->rank < b->rank);
}

static bool may_displace(const struct candidate *coming, const struct candidate *going,
                         const struct situation *situation) {
  if (!coming) return true;
  if (situation->only_into_room) return false;
  if (!is_needed(coming, situation))
    return going->distance > 2 * coming->distance + 4 * (uint64_t)BURST;
  return coming->history->need == NEED_NOW || going->history->last < coming->history->since;
}

struct plan {
  struct situation situation;
  struct candidate *next, *end; /* on the card, and not yet looked at */
};

/* Sends pages to the host until there is room for `bytes`, or else sends none. */
static bool make_room(struct plan *plan, const struct candidate *coming, uint64_t bytes) {
  struct situation *situation = &plan->situation;
  uint64_t host_room = plus(situation->host_room, coming ? bytes : 0);
  uint64_t gain = 0;
  struct candidate *last = plan->next;
  for (int pass = 0; pass < 2; pass++) {
    gain = 0;
    for (last = plan->next; last < plan->end && situation->room + gain < bytes; last++) {
      if (last->moves || last->rank == NEVER || gain + last->bytes > host_room ||
          !may_displace(coming, last, situation))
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
  for (size_t i = 0; i < count; i++) {
    rank(&candidates[i], &situation);
    host_count += candidates[i].on_host;
    on_host += candidates[i].on_host ? candidates[i].bytes : 0;
  }
  if (count) qsort(candidates, count, sizeof *candidates, compare);
  struct plan plan = {situation, candidates + host_count, candidates + count};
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
