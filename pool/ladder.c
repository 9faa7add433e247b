#include "pool/ladder.h"

/* The driver needs a little more than was asked, for page tables and rounding. */
#define MARGIN (32 * MIB)
#define FIRST_PAUSE (20 * MICROSECOND)
#define DRAIN_PAUSE_MAX MILLISECOND
#define WAIT_PAUSE (5 * MILLISECOND)

/* With other threads freeing all the time, there is always a reason for one more attempt. */
enum { RETRIES_ENOUGH = 64, LOOKS_ENOUGH = 16 };

enum phase { PHASE_OWN, PHASE_FLUSHED, PHASE_WAIT, PHASE_SPILL, PHASE_LAST, PHASE_OVER };

/* Steps 1 to 3, which most phases run again. */
enum rung { RUNG_REUSE, RUNG_RELEASE_SOME, RUNG_RELEASE_ALL, RUNG_BORROW, RUNG_DRAIN, RUNG_END };

static uint64_t now(const struct ladder *ladder) { return budget_now(&ladder->pool->budget); }

static void pause_for(const struct ladder *ladder, uint64_t ns) {
  ladder->pool->budget.backend->sleep(ladder->pool->budget.device, ns);
}

/* The figure whose rise is a step's gain. */
static uint64_t gain_mark(struct ladder *ladder, enum step step) {
  struct pool *pool = ladder->pool;
  if (step == STEP_RELEASE) return gauge_read(&pool->budget.returned);
  if (step == STEP_SPILL) return gauge_read(&pool->budget.spilled);
  if (step == STEP_REUSE || step == STEP_DRAIN) return pool_retired(pool);
  return pool_totals(pool).reclaimable + budget_room(&pool->budget, 0);
}

/* Ends the running step and starts another, or none for STEPS. */
static void enter(struct ladder *ladder, enum step step) {
  if (step == ladder->step) return;
  uint64_t time = now(ladder);
  if (ladder->step != STEPS) {
    struct step_report *report = &ladder->reports[ladder->step];
    report->duration += time - ladder->step_start;
    report->recovered += minus(gain_mark(ladder, ladder->step), ladder->step_mark);
  }
  ladder->step = step;
  ladder->step_start = time;
  if (step == STEPS) return;
  ladder->step_mark = gain_mark(ladder, step);
  struct step_report *report = &ladder->reports[step];
  if (!report->started) report->started = time;
  if (report->fate != FATE_TIMED_OUT) report->fate = FATE_RAN;
}

static void pass_over(struct ladder *ladder, enum step step, enum step_fate why) {
  if (ladder->reports[step].fate == FATE_NOT_REACHED) ladder->reports[step].fate = why;
}

/* What the request could get now, from the card and the limit. */
static uint64_t room(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  if (!ladder->request.counted) return budget_card_room(&pool->budget);
  return budget_room(&pool->budget,
                     ladder->request.spillable ? pool_headroom(pool, ladder->effort) : 0);
}

/* What it could get if nothing else were on the card. */
static uint64_t capacity(const struct ladder *ladder) {
  const struct budget *budget = &ladder->pool->budget;
  return ladder->request.counted ? lesser(budget->total, budget->limit) : budget->total;
}

static uint64_t shortfall(struct ladder *ladder) {
  if (!ladder->request.bytes) return UINT64_MAX;
  return plus(minus(ladder->request.bytes, room(ladder)), MARGIN);
}

/* The most that draining could add. Only the arena can use a part of a page, and a spilled block's
 * pages count although some are the host's. */
static uint64_t recoverable(const struct ladder *ladder, const struct totals *totals) {
  uint64_t own = ladder->request.ordered ? totals->pending + totals->idle : totals->reclaimable;
  return own + gauge_read(&ladder->pool->arena.ranges.spill_free) + totals->forwarded;
}

/* A pending block of the driver's may give back far more than its length: a page that it shared, or
 * whole chunks of a pool. And a pool of the driver's may have room that the card does not show. */
static bool driver_may_have_more(const struct ladder *ladder, const struct totals *totals) {
  return totals->forwarded || gauge_read(&ladder->pool->cache.pending) ||
         ladder->request.from_driver_pool;
}

static bool could_fit(struct ladder *ladder, const struct totals *totals) {
  uint64_t gain = recoverable(ladder, totals);
  struct budget *budget = &ladder->pool->budget;
  /* The attempts that follow this drain may use the host, and the card's headroom too. */
  bool spills = ladder->phase == PHASE_SPILL && gain;
  /* The totals were read first, so memory on its way to the card counts at least once. */
  uint64_t on_card = spills ? budget_room(budget, 0) : room(ladder);
  if (gain && driver_may_have_more(ladder, totals)) {
    on_card = minus(capacity(ladder), gauge_read(&budget->held) + totals->forwarded);
  }
  return ladder->request.bytes <= plus(gain + on_card, spills ? budget_spill_room(budget) : 0);
}

static bool has_had_enough(struct ladder *ladder) {
  return ++ladder->retries > RETRIES_ENOUGH && pool_retired(ladder->pool) >= ladder->drain_goal;
}

static uint64_t traffic(const struct pool *pool) {
  return gauge_read(&pool->budget.taken) + pool_progress(pool);
}

/* The figures are read one by one, and miss what other threads take and free meanwhile. A plain
 * block that became idle after the release shows in no sum of progress either. */
static bool may_have_missed_some(const struct pool *pool, uint64_t traffic_before) {
  return traffic(pool) != traffic_before || gauge_read(&pool->cache.idle);
}

/* Takes fences as they retire, until there is something new to try with. */
static bool drain(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  unsigned looks = 0;
  for (uint64_t last = now(ladder);;) {
    pool_collect(pool);
    (void)pool_release(pool, shortfall(ladder));
    uint64_t traffic_before = traffic(pool);
    struct totals totals = pool_totals(pool);
    bool moved = pool_progress(pool) != ladder->progress;
    /* What the driver's pools have got back is room only after a trim. */
    if (moved) pool->budget.backend->trim(pool->budget.device);
    bool waiting = totals.forwarded || (totals.pending && recoverable(ladder, &totals));
    if (!(moved || waiting) || !could_fit(ladder, &totals)) {
      if (may_have_missed_some(pool, traffic_before) && ++looks < LOOKS_ENOUGH) continue;
      pass_over(ladder, STEP_DRAIN, FATE_SKIPPED);
      return false;
    }
    enter(ladder, STEP_DRAIN);
    if (!ladder->drain_goal)
      ladder->drain_goal = pool_retired(pool) + totals.pending + totals.forwarded;
    uint64_t time = now(ladder);
    bool expired = !ladder->drain_left;
    ladder->drain_left = minus(ladder->drain_left, time - last);
    last = time;
    if (expired) {
      if (waiting) ladder->reports[STEP_DRAIN].fate = FATE_TIMED_OUT;
      ladder->rung = RUNG_END;
    }
    if (moved) return !has_had_enough(ladder);
    if (expired) return false;
    ladder->pause = lesser(greater(2 * ladder->pause, FIRST_PAUSE), DRAIN_PAUSE_MAX);
    pause_for(ladder, lesser(ladder->pause, ladder->drain_left));
  }
}

static void trim(struct ladder *ladder) {
  struct budget *budget = &ladder->pool->budget;
  uint64_t before = budget_card_room(budget);
  budget->backend->trim(budget->device);
  uint64_t gain = minus(budget_card_room(budget), before);
  ladder->trimmed += gain;
  ladder->reports[STEP_RELEASE].recovered += gain;
}

/* Steps 1 to 3. True if an attempt should follow. */
static bool reclaim(struct ladder *ladder) {
  struct pool *pool = ladder->pool;
  switch ((enum rung)ladder->rung++) {
  case RUNG_REUSE:
    enter(ladder, STEP_REUSE);
    pool_collect(pool);
    return true;
  case RUNG_RELEASE_SOME:
    enter(ladder, STEP_RELEASE);
    return pool_release(pool, shortfall(ladder)) > 0;
  case RUNG_RELEASE_ALL:
    enter(ladder, STEP_RELEASE);
    (void)pool_release(pool, UINT64_MAX);
    trim(ladder);
    return true;
  case RUNG_BORROW:
    if (!ladder->request.ordered || ladder->effort >= EFFORT_BORROW) return false;
    enter(ladder, STEP_REUSE);
    ladder->effort = EFFORT_BORROW;
    return true;
  default:
    ladder->rung = RUNG_DRAIN;
    if (drain(ladder)) return true;
    ladder->rung = RUNG_END;
    return false;
  }
}

static void begin_phase(struct ladder *ladder, enum phase phase, enum rung rung) {
  ladder->phase = (int)phase;
  ladder->rung = (int)rung;
  ladder->retries = 0;
  ladder->drain_goal = 0;
}

static void flush(struct ladder *ladder) {
  const struct helpers *helpers = &ladder->request.helpers;
  bool asked = false;
  if (helpers->flush) {
    enter(ladder, STEP_FLUSH);
    asked = helpers->flush(helpers->self);
  }
  if (!asked) ladder->reports[STEP_FLUSH].fate = helpers->flush ? FATE_SKIPPED : FATE_OFF;
  begin_phase(ladder, PHASE_FLUSHED, asked ? RUNG_REUSE : RUNG_END);
}

/* Other processes cannot help if this one's own blocks, or its limit, leave no room. */
static bool neighbours_could_help(struct ladder *ladder) {
  const struct budget *budget = &ladder->pool->budget;
  uint64_t held = gauge_read(&budget->held); /* read twice, since other threads may be at work */
  struct totals totals = pool_totals(ladder->pool);
  uint64_t own = minus(lesser(held, gauge_read(&budget->held)), totals.reclaimable);
  return plus(own, ladder->request.bytes) <= capacity(ladder);
}

static void begin_wait(struct ladder *ladder) {
  const struct helpers *helpers = &ladder->request.helpers;
  if (helpers->defer && helpers->defer(helpers->self)) {
    begin_phase(ladder, PHASE_OVER, RUNG_END);
    return;
  }
  if (!helpers->wait)
    pass_over(ladder, STEP_WAIT, FATE_OFF);
  else if (!neighbours_could_help(ladder))
    pass_over(ladder, STEP_WAIT, FATE_SKIPPED);
  else
    ladder->wait_deadline = plus(now(ladder), helpers->wait);
  begin_phase(ladder, PHASE_WAIT, RUNG_END);
}

static bool wait_for_neighbours(struct ladder *ladder) {
  const struct helpers *helpers = &ladder->request.helpers;
  struct pool *pool = ladder->pool;
  if (!ladder->wait_deadline) return false;
  enter(ladder, STEP_WAIT);
  for (; now(ladder) < ladder->wait_deadline; pause_for(ladder, WAIT_PAUSE)) {
    pool_collect(pool);
    (void)pool_release(pool, UINT64_MAX);
    enum turn_verdict verdict = helpers->turn(helpers->self, budget_card_room(&pool->budget));
    if (verdict == TURN_YIELD) return false;
    struct totals totals = pool_totals(pool);
    if (verdict != TURN_TRY || !could_fit(ladder, &totals)) continue;
    pause_for(ladder, ladder->pause);
    ladder->pause = WAIT_PAUSE;
    return true;
  }
  ladder->reports[STEP_WAIT].fate = FATE_TIMED_OUT;
  return false;
}

/* Draining comes first even if it cannot be enough, so that only the excess is spilled. */
static void begin_spill(struct ladder *ladder) {
  bool on = ladder->pool->settings.spill;
  if (on && ladder->request.spillable) {
    begin_phase(ladder, PHASE_SPILL, RUNG_RELEASE_ALL);
    return;
  }
  pass_over(ladder, STEP_SPILL, on ? FATE_SKIPPED : FATE_OFF);
  begin_phase(ladder, PHASE_LAST, RUNG_END);
}

/* Moves on from a phase whose rungs are used up. True if an attempt should follow. */
static bool advance(struct ladder *ladder) {
  switch ((enum phase)ladder->phase) {
  case PHASE_OWN:
    flush(ladder);
    return false;
  case PHASE_FLUSHED:
    begin_wait(ladder);
    return false;
  case PHASE_WAIT:
    if (wait_for_neighbours(ladder)) return true;
    begin_spill(ladder);
    return false;
  case PHASE_SPILL:
    enter(ladder, STEP_SPILL);
    ladder->effort = EFFORT_SPILL;
    begin_phase(ladder, PHASE_LAST, RUNG_END);
    return true;
  default:
    ladder->effort = EFFORT_LAST;
    begin_phase(ladder, PHASE_OVER, RUNG_END);
    return true;
  }
}

void ladder_start(struct ladder *ladder, struct pool *pool, struct request request) {
  *ladder = (struct ladder){
      .pool = pool, .request = request, .step = STEPS, .drain_left = pool->settings.drain_timeout};
  if (request.bytes <= plus(capacity(ladder), request.spillable ? pool->settings.spill : 0)) return;
  for (int step = 0; step < STEPS; step++) ladder->reports[step].fate = FATE_SKIPPED;
  begin_phase(ladder, PHASE_LAST, RUNG_END);
}

bool ladder_next(struct ladder *ladder) {
  while (ladder->phase != PHASE_OVER) {
    if (!(ladder->rung == RUNG_END ? advance(ladder) : reclaim(ladder))) continue;
    ladder->progress = pool_progress(ladder->pool);
    return true;
  }
  return false;
}

void ladder_finish(struct ladder *ladder) { enter(ladder, STEPS); }
