#include "pool/front/private.h"

/* The driver needs a little more than was asked, for page tables and rounding. */
#define MARGIN (32 * MIB)
#define FIRST_INTERVAL (20 * MICROSECOND)
#define DRAIN_INTERVAL_MAX MILLISECOND
#define PAUSE_WAIT_MIN (50 * MILLISECOND)
#define ASK_INTERVAL (250 * MICROSECOND)
#define WAIT_INTERVAL (5 * MILLISECOND)

/* With other threads freeing all the time, there is always a reason for one more attempt. */
enum { RETRIES_ENOUGH = 64, LOOKS_ENOUGH = 16, COMPACTIONS_ENOUGH = 2, EVICTIONS_ENOUGH = 4 };
enum { SPILLS_ENOUGH = 8, ASKS_ENOUGH = 16 };

/* What a step's function has the ladder do. */
enum action {
  GO_ON,
  TRY_AND_GO_ON,
  TRY_AND_RETURN, /* to the same step, with one more of `tries` */
  START_OVER,     /* and so come to this step again, with one more of `visits` */
  GIVE_UP,
};

const char rescued_by_reuse[] = "with memory whose frees are still queued";

/* From now on, time and recovered bytes count towards this step's report, or towards none for
 * STEPS. */
static void enter(struct ladder *ladder, enum step step);

static uint64_t now(const struct ladder *ladder) { return budget_now(&ladder->pool->budget); }

static void idle_for(const struct ladder *ladder, uint64_t ns) {
  ladder->pool->budget.backend->sleep(ladder->pool->budget.device, ns);
}

static enum action pass_over(struct ladder *ladder, enum step_state why) {
  struct step_report *report = &ladder->report.steps[ladder->row];
  if (report->state == STEP_NOT_REACHED) report->state = why;
  return GO_ON;
}

/* Moves whenever memory comes free, in the pool or back to the card. */
static uint64_t progress(const struct pool *pool) {
  return pool_returned(pool) + pool_retired(pool);
}

/* What the call could get now, from the card and the limit. */
static uint64_t room(struct ladder *ladder) {
  struct budget *budget = &ladder->pool->budget;
  if (!ladder->demand.bytes) return budget_card_room(budget);
  return budget_room(budget,
                     ladder->demand.spillable ? budget_headroom(budget, ladder->effort) : 0);
}

/* What the call could get if nothing else were on the card. */
static uint64_t capacity(const struct ladder *ladder) {
  const struct pool_settings *settings = pool_settings(ladder->pool);
  return ladder->demand.bytes ? budget_capacity(&ladder->pool->budget) : settings->total;
}

static uint64_t shortfall(struct ladder *ladder) {
  if (!ladder->demand.bytes) return UINT64_MAX;
  return plus(minus(ladder->demand.bytes, room(ladder)), MARGIN);
}

/* The most that draining could add. Only the arena can use a part of a page. */
static uint64_t recoverable(const struct ladder *ladder, const struct totals *totals) {
  const struct ranges *ranges = &ladder->pool->arena.ranges;
  uint64_t own = ladder->demand.ordered
                     ? totals->pending + totals->idle + totals->padding
                     : totals->reclaimable + gauge_read(&ranges->pending[PLACE_HOST]);
  return own + gauge_read(&ranges->idle[PLACE_HOST]) + totals->forwarded;
}

/* A pending block of the driver's may give back far more than its length: a page that it shared, or
 * whole chunks of a mempool. And a mempool may have room that the card does not show. */
static bool driver_may_have_more(const struct ladder *ladder, const struct totals *totals) {
  return totals->forwarded || gauge_read(&ladder->pool->cache.pending) ||
         ladder->demand.from_mempool;
}

static bool could_fit(struct ladder *ladder, const struct totals *totals) {
  uint64_t gain = recoverable(ladder, totals);
  struct budget *budget = &ladder->pool->budget;
  /* No figure shows the gaps in the driver's pages, which a small pending block may widen. */
  if (is_small(ladder->demand.bytes) && gauge_read(&ladder->pool->cache.pending)) return true;
  /* The attempts that follow this drain may use the host, and the card's headroom too. */
  bool spills = ladder->visits[STEP_SPILL] && gain;
  /* The totals were read first, so memory on its way to the card counts at least once. */
  uint64_t on_card = spills ? budget_room(budget, 0) : room(ladder);
  if (gain && driver_may_have_more(ladder, totals))
    on_card = minus(capacity(ladder), gauge_read(&budget->held) + totals->forwarded);
  return ladder->demand.bytes <= plus(gain + on_card, spills ? budget_spill_room(budget) : 0);
}

static enum action reuse(struct ladder *ladder) {
  enter(ladder, STEP_REUSE);
  pool_collect(ladder->pool);
  return TRY_AND_GO_ON;
}

/* One attempt after each of these: giving back as much idle memory as is needed; giving back all of
 * it and trimming the driver's pools; and allowing an advance. */
static enum action release(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  if (ladder->tries == 2) {
    if (!ladder->demand.ordered || ladder->effort >= EFFORT_ADVANCE) return GO_ON;
    enter(ladder, STEP_REUSE);
    ladder->effort = EFFORT_ADVANCE;
    return TRY_AND_GO_ON;
  }
  enter(ladder, STEP_RELEASE);
  if (!ladder->tries && pool_release(pool, shortfall(ladder))) return TRY_AND_RETURN;
  ladder->tries = 1;
  (void)pool_release(pool, UINT64_MAX);
  uint64_t before = pool_card_room(pool);
  pool->budget.backend->trim(pool->budget.device);
  uint64_t gain = minus(pool_card_room(pool), before);
  ladder->trimmed += gain;
  ladder->report.steps[STEP_RELEASE].recovered += gain;
  return TRY_AND_RETURN;
}

static uint64_t traffic(const struct pool *pool) {
  return gauge_read(&pool->budget.taken) + progress(pool);
}

/* The figures are read one by one, and miss what other threads take and free meanwhile. A plain
 * block that became idle after the release shows in no sum of progress either. */
static bool may_have_missed_some(const struct pool *pool, uint64_t traffic_before) {
  return traffic(pool) != traffic_before || gauge_read(&pool->cache.idle);
}

/* Takes fences as they retire, until there is something new to try with. It polls, because a
 * blocking wait can deadlock a collective. */
static enum action drain(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  unsigned looks = 0;
  if (!ladder->tries) ladder->drain_goal = 0;
  for (uint64_t last = now(ladder);;) {
    pool_collect(pool);
    (void)pool_release(pool, shortfall(ladder));
    uint64_t traffic_before = traffic(pool);
    struct totals totals = pool_totals(pool);
    bool moved = progress(pool) != ladder->progress;
    /* What the driver's mempools have got back is room only after a trim. */
    if (moved) pool->budget.backend->trim(pool->budget.device);
    bool waiting = totals.forwarded || (totals.pending && recoverable(ladder, &totals));
    if (!(moved || waiting) || !could_fit(ladder, &totals)) {
      if (may_have_missed_some(pool, traffic_before) && ++looks < LOOKS_ENOUGH) continue;
      return pass_over(ladder, STEP_SKIPPED);
    }
    enter(ladder, STEP_DRAIN);
    if (!ladder->drain_goal)
      ladder->drain_goal = pool_retired(pool) + totals.pending + totals.forwarded;
    uint64_t time = now(ladder);
    bool expired = !ladder->drain_left;
    ladder->drain_left = minus(ladder->drain_left, time - last);
    last = time;
    if (expired && waiting) ladder->report.steps[STEP_DRAIN].state = STEP_TIMED_OUT;
    bool enough = ladder->tries >= RETRIES_ENOUGH && pool_retired(pool) >= ladder->drain_goal;
    if (moved && !enough) return expired ? TRY_AND_GO_ON : TRY_AND_RETURN;
    if (moved || expired) return GO_ON;
    ladder->interval = lesser(greater(2 * ladder->interval, FIRST_INTERVAL), DRAIN_INTERVAL_MAX);
    idle_for(ladder, lesser(ladder->interval, ladder->drain_left));
  }
}

/* The wait for a pause grows with what there is to gain, since the work in its way may be waiting
 * for this very thread. */
static enum action compact(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  uint64_t stranded = pages_stranded(&pool->arena.pages);
  if (!stranded || ladder->tries == COMPACTIONS_ENOUGH) return pass_over(ladder, STEP_SKIPPED);
  struct totals totals = pool_totals(pool);
  /* A block in the arena can share a slot at each end. */
  uint64_t gain = stranded + totals.reclaimable + totals.forwarded + 2 * SLOT_BYTES;
  bool more_to_come = ladder->visits[STEP_SPILL] || ladder->demand.outer.wait;
  if (!more_to_come && ladder->demand.bytes > gain + budget_room(&pool->budget, 0))
    return pass_over(ladder, STEP_SKIPPED);
  enter(ladder, STEP_COMPACT);
  uint64_t wait = lesser(ladder->drain_left, PAUSE_WAIT_MIN + gain / MIB * MILLISECOND);
  int status =
      pool_compact(pool, ladder->demand.bytes ? plus(ladder->demand.bytes, MARGIN) : UINT64_MAX,
                   now(ladder) + wait);
  if (status == STATUS_OK) return TRY_AND_RETURN;
  ladder->report.steps[STEP_COMPACT].state = status == STATUS_BUSY ? STEP_TIMED_OUT : STEP_SKIPPED;
  return GO_ON;
}

static enum action flush(struct ladder *ladder) {
  const struct outer_steps *outer = &ladder->demand.outer;
  if (ladder->visits[STEP_FLUSH] > 1) return GO_ON;
  if (!outer->flush) return pass_over(ladder, STEP_OFF);
  enter(ladder, STEP_FLUSH);
  if (outer->flush(outer->self)) return START_OVER;
  ladder->report.steps[STEP_FLUSH].state = STEP_SKIPPED;
  return GO_ON;
}

/* Other processes cannot help if this one's own blocks, or its limit, leave no room. */
static bool neighbours_could_help(struct ladder *ladder) {
  /* Read twice, since other threads may be at work. */
  uint64_t held = gauge_read(&ladder->pool->budget.held);
  struct totals totals = pool_totals(ladder->pool);
  uint64_t own = minus(lesser(held, totals.held), totals.reclaimable);
  return plus(own, ladder->demand.bytes) <= capacity(ladder);
}

/* Whether an idle process is making way. None is asked if only the limit is in the way. */
static bool ask(struct ladder *ladder) {
  const struct outer_steps *outer = &ladder->demand.outer;
  uint64_t bytes = ladder->demand.bytes;
  if (bytes && ladder->demand.spillable)
    bytes += budget_headroom(&ladder->pool->budget, ladder->effort);
  return outer->ask && outer->ask(outer->self, bytes, pool_card_room(ladder->pool));
}

/* Whether the pager deals with a framework's unused cache, so that the framework need not be told.
 * Those pages then need not be made again each step. And PyTorch cannot empty a graph's cache. */
static bool pager_takes_cache(const struct ladder *ladder) {
  const struct pool *pool = ladder->pool;
  bool knows_tensors = pool->budget.unmaps && pool_tensor_bytes(pool);
  return pool_first_effort(pool) == EFFORT_SPILL || (knows_tensors && !ladder->demand.outer.wait);
}

static enum action wait_for_neighbours(struct ladder *ladder) {
  const struct outer_steps *outer = &ladder->demand.outer;
  struct pool *pool = ladder->pool;
  if (ladder->visits[STEP_WAIT] > 1) return GO_ON;
  if (!ladder->wait_deadline) {
    if (!pager_takes_cache(ladder) && outer->defer && outer->defer(outer->self)) return GIVE_UP;
    if (ladder->tries < ASKS_ENOUGH && neighbours_could_help(ladder) && ask(ladder)) {
      enter(ladder, STEP_WAIT);
      do idle_for(ladder, ASK_INTERVAL);
      while (ask(ladder));
      return TRY_AND_RETURN;
    }
    if (!outer->wait) return pass_over(ladder, STEP_OFF);
    if (!neighbours_could_help(ladder)) return pass_over(ladder, STEP_SKIPPED);
    ladder->wait_deadline = plus(now(ladder), outer->wait);
  }
  enter(ladder, STEP_WAIT);
  for (; now(ladder) < ladder->wait_deadline; idle_for(ladder, WAIT_INTERVAL)) {
    pool_collect(pool);
    (void)pool_release(pool, UINT64_MAX);
    enum verdict verdict = outer->poll_queue(outer->self, pool_card_room(pool));
    if (verdict == VERDICT_YIELD) return GO_ON;
    if (verdict == VERDICT_TRY && ask(ladder)) continue;
    struct totals totals = pool_totals(pool);
    if (verdict != VERDICT_TRY || !could_fit(ladder, &totals)) continue;
    idle_for(ladder, ladder->interval);
    ladder->interval = WAIT_INTERVAL;
    return TRY_AND_RETURN;
  }
  ladder->report.steps[STEP_WAIT].state = STEP_TIMED_OUT;
  return GO_ON;
}

/* For a call that cannot use host pages, other pages are sent to the host. */
static enum action evict(struct ladder *ladder) {
  if (!pool_settings(ladder->pool)->fits || ladder->tries == EVICTIONS_ENOUGH)
    return pass_over(ladder, STEP_SKIPPED);
  enter(ladder, STEP_SPILL);
  uint64_t room = greater(ladder->demand.bytes, MARGIN << 2 * ladder->tries);
  return pool_evict(ladder->pool, room) || !ladder->demand.bytes ? TRY_AND_RETURN : GO_ON;
}

/* Draining comes first even if it cannot be enough, so that only the excess is spilled. Pages that
 * can go away take nothing from the host until they must, and need not wait for that. */
static enum action spill(struct ladder *ladder) {
  struct budget *budget = &ladder->pool->budget;
  const struct outer_steps *outer = &ladder->demand.outer;
  if (!budget->settings.spill) {
    bool may = budget->settings.may_cover && ladder->demand.spillable && outer->stranded;
    uint64_t stranded = may ? outer->stranded(outer->self, room(ladder)) : 0;
    if (!stranded) return pass_over(ladder, STEP_OFF);
    gauge_set(&budget->spill_ceiling, lesser(stranded, budget->settings.total));
  }
  if (!ladder->demand.spillable) return evict(ladder);
  if (ladder->visits[STEP_SPILL] == 1 && !budget->unmaps) return START_OVER;
  enter(ladder, STEP_SPILL);
  ladder->effort = EFFORT_SPILL;
  gauge_set(&ladder->pool->spilled_at, now(ladder));
  pool_start_paging(ladder->pool);
  /* Another thread can take the card's share of the request between its measuring and its use. */
  bool may_repeat = budget->settings.fits && ladder->tries < SPILLS_ENOUGH &&
                    budget_spill_room(budget) >= ladder->demand.bytes;
  return may_repeat ? TRY_AND_RETURN : TRY_AND_GO_ON;
}

static uint64_t retired(struct pool *pool) { return pool_retired(pool); }
static uint64_t returned(struct pool *pool) { return pool_returned(pool); }
static uint64_t spilled(struct pool *pool) { return gauge_read(&pool->budget.off_card); }
static uint64_t obtainable(struct pool *pool) {
  return pool_totals(pool).reclaimable + budget_room(&pool->budget, 0);
}

static const struct {
  const char *name;
  enum action (*run)(struct ladder *);
  uint64_t (*gain)(struct pool *); /* the figure whose rise is what the step recovered */
  const char *how;
} steps[STEPS] = {
    [STEP_REUSE] = {"reuse", reuse, retired, NULL},
    [STEP_RELEASE] = {"release", release, returned, NULL},
    [STEP_DRAIN] = {"drain", drain, retired, "by waiting for frees that were still queued"},
    [STEP_COMPACT] = {"compact", compact, returned, "by moving blocks onto smaller pages"},
    [STEP_FLUSH] = {"flush", flush, obtainable, "by emptying other caches in this process"},
    [STEP_WAIT] = {"wait", wait_for_neighbours, obtainable, "by waiting for other processes"},
    [STEP_SPILL] = {"spill", spill, spilled, "by spilling to host memory"},
};

const char *step_name(enum step step) { return steps[step].name; }

static void enter(struct ladder *ladder, enum step step) {
  if (step == ladder->timed) return;
  uint64_t time = now(ladder);
  if (ladder->timed != STEPS) {
    struct step_report *report = &ladder->report.steps[ladder->timed];
    report->duration += time - ladder->timed_from;
    report->recovered += minus(steps[ladder->timed].gain(ladder->pool), ladder->gain_from);
  }
  ladder->timed = step;
  ladder->timed_from = time;
  if (step == STEPS) return;
  ladder->gain_from = steps[step].gain(ladder->pool);
  struct step_report *report = &ladder->report.steps[step];
  if (!report->started) report->started = time;
  if (report->state != STEP_TIMED_OUT) report->state = STEP_RAN;
}

static void go_to(struct ladder *ladder, enum step row) {
  ladder->row = row;
  ladder->tries = 0;
  if (row < STEPS) ladder->visits[row]++;
}

void ladder_start(struct ladder *ladder, struct pool *pool, struct demand demand) {
  const struct pool_settings *settings = pool_settings(pool);
  *ladder = (struct ladder){
      .pool = pool, .demand = demand, .timed = STEPS, .drain_left = settings->drain_timeout};
  bool possible = demand.bytes <= plus(capacity(ladder), demand.spillable ? settings->spill : 0);
  for (int step = 0; !possible && step < STEPS; step++)
    ladder->report.steps[step].state = STEP_SKIPPED;
  go_to(ladder, possible ? STEP_REUSE : STEPS);
}

bool ladder_next(struct ladder *ladder, enum effort *effort) {
  if (ladder->is_over) return false;
  enum action action = GO_ON;
  while ((action == GO_ON || action == START_OVER) && ladder->row < STEPS) {
    action = steps[ladder->row].run(ladder);
    if (action == TRY_AND_RETURN)
      ladder->tries++;
    else
      go_to(ladder, action == START_OVER ? STEP_REUSE : ladder->row + 1);
  }
  /* Above the last step comes one attempt that may use the headroom. */
  if (action == GO_ON) ladder->effort = EFFORT_LAST;
  ladder->is_over = action == GO_ON || action == GIVE_UP;
  ladder->progress = progress(ladder->pool);
  *effort = ladder->effort;
  return action != GIVE_UP;
}

const struct ladder_report *ladder_finish(struct ladder *ladder) {
  struct ladder_report *report = &ladder->report;
  enter(ladder, STEPS);
  if (!ladder->demand.spillable && step_ran(&report->steps[STEP_SPILL]))
    pager_end_eviction(&ladder->pool->pager);
  if (ladder->trimmed) report->how = "by trimming the driver's pools and graphs";
  if (ladder->effort == EFFORT_ADVANCE) report->how = rescued_by_reuse;
  int tried = ladder->effort == EFFORT_SPILL || !ladder->demand.spillable ? STEPS : STEP_SPILL;
  for (int step = 0; step < tried; step++)
    if (step_ran(&report->steps[step]) && steps[step].how) report->how = steps[step].how;
  return report;
}
