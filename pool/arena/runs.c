/* Searching for runs of neighbouring free ranges. Ranges under different seqnos are not joined, so
 * the bins do not show what they could serve together. The search starts from the lanes' queues. */
#include "pool/arena/private.h"

/* Once it has a run that fits, a search looks at this many more ranges for a shorter one. */
enum { STEPS_FOR_BETTER = 256 };

bool range_is_within(const struct range *range, const struct lane *lane, enum supply supply) {
  if (!range || (range->on_host && supply != SUPPLY_HOST)) return false;
  if (range->state != RANGE_PENDING || !lane) return range->state == RANGE_IDLE;
  if (stages_keep(&lane->arena->stages, lane, range_bytes(range))) return false;
  return (supply == SUPPLY_DONORS && range->seqno <= lane_of(range->backlog)->offers_until) ||
         lane_follows(lane, range->backlog, range->seqno);
}

struct walk {
  struct range_search *search;
  bool (*visit)(struct free_run, void *);
  void *argument;
  uint16_t mark; /* on the ranges that it has passed */
};

static void step(struct walk *walk, struct range *range) {
  range->mark = walk->mark;
  walk->search->steps = minus(walk->search->steps, 1);
}

/* False once the walk is over. */
static bool visit_around(struct walk *walk, struct range *range) {
  const struct range_search *search = walk->search;
  bool is_new = range->mark != walk->mark && search->zones >> range->zone & 1 &&
                range_is_within(range, search->lane, search->supply);
  step(walk, range);
  if (!is_new) return search->steps;
  struct range *first = range;
  struct range *last = range;
  while (search->steps && range_is_within(first->before, search->lane, search->supply))
    step(walk, first = first->before);
  while (search->steps && range_is_within(last->after, search->lane, search->supply))
    step(walk, last = last->after);
  struct free_run run = {first, first->address, range_end(last) - first->address};
  return walk->visit(run, walk->argument) && search->steps;
}

static bool visit_queue(struct walk *walk, struct backlog *backlog, uint64_t last_seqno) {
  LIST_EACH (link, &backlog->queue) {
    struct range *range = OWNER(link, struct range, queued);
    if (range->seqno > last_seqno) break;
    if (!visit_around(walk, range)) return false;
  }
  return true;
}

void runs_visit(struct range_search *search, bool with_idle, bool (*visit)(struct free_run, void *),
                void *argument) {
  struct walk walk = {search, visit, argument, ++search->arena->walks};
  if (search->lane && !visit_queue(&walk, &search->lane->backlog, UINT64_MAX)) return;
  if (search->supply == SUPPLY_DONORS) {
    LIST_EACH (link, &search->donors) {
      struct lane *donor = OWNER(link, struct lane, donor);
      if (!visit_queue(&walk, &donor->backlog, donor->offers_until)) return;
    }
  }
  for (int zone = ZONES - 1; with_idle && zone >= 0; zone--) {
    const struct bins *idle = &search->arena->ranges.idle_bins[zone];
    for (struct bin_entry *entry = NULL; (entry = bins_next(idle, entry));)
      if (entry->bytes < SLOT_BYTES)
        break;
      else if (!visit_around(&walk, range_of(entry)))
        return;
  }
}

struct fit {
  struct range_search *search;
  uint64_t bytes;
  struct free_run best;
};

static bool keep_shortest(struct free_run run, void *argument) {
  struct fit *fit = argument;
  if (run.bytes < fit->bytes) return true;
  /* A pending range of the very length keeps its neighbours whole for their own sizes. */
  for (struct range *part = run.from; part && part->address < run.address + run.bytes;
       part = part->after)
    if (part->state == RANGE_PENDING && range_bytes(part) == fit->bytes)
      run = (struct free_run){part, part->address, fit->bytes};
  if (run.bytes >= fit->best.bytes) return true;
  fit->best = run;
  fit->search->steps = lesser(fit->search->steps, STEPS_FOR_BETTER);
  return run.bytes > fit->bytes;
}

struct range *runs_fit(struct range_search *search, uint64_t bytes) {
  struct fit fit = {search, bytes, {.bytes = UINT64_MAX}};
  runs_visit(search, false, keep_shortest, &fit);
  return fit.best.from;
}
