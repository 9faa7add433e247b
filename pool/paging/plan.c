/* The plan: which pages are off the card when, if the next period goes as the last one did.
 *
 * Each call starts with the same shortfall: the bytes of all pages, less the card's capacity. A gap
 * between two uses of a page is an offer to cover that page's bytes for a stretch of calls, and
 * putting the page in place is an offer to cover them for the whole period. The plan takes the
 * offers in the order of their merit while they still cover something, and then drops those that
 * have become needless, the worst first. */
#include "pool/base/array.h"
#include "pool/paging/pager.h"
#include "pool/paging/shortfall.h"

/* Room for the pages that are on their way: from their last use until their frames are free, and
 * from the start of their copies until their next use. */
#define SLACK_MIN (160 * MIB)
/* Tiled kernels hold their weights for longer, and leave the bus time for more of them. */
#define SLACK_MAX (272 * MIB)
enum { SLACK_SHARE = 16 };

/* An empty gap of this part of the period is always worth a remapping. */
enum { OFFERED_SHARE = 8 };
/* A gap must be this part of the period to be looked at. */
enum { SHORTEST_SHARE = 256 };
enum { CALLS_BETWEEN_PLANS = 32, PERIODS_BETWEEN_PLANS = 8, CALLS_TO_TRUST = 8 };

/* In the order in which they are taken. */
enum offer_kind {
  OFFER_HOLE,   /* a long gap in which the page is empty */
  OFFER_COLD,   /* a page that the period does not use */
  OFFER_SPARSE, /* in place, for a page of which each use reads less than half */
  OFFER_GAP,    /* any other gap */
  OFFER_DENSE,  /* in place, for any other page. It makes no slack */
};

/* What a gap costs the bus and the mover, in tenths of a copy. */
enum { COST_EMPTY = 1, COST_UNCHANGED = 10, COST_CHANGED = 30, COST_OF_A_PAGE = 2 * MIB };

struct offer {
  uint64_t order; /* the kind, the merit's class, and a rank that spreads equals evenly */
  struct movable *page;
  bool *decision; /* for a gap, the touch's `goes` or `is_offered`; otherwise null */
  struct calls calls;
  size_t earlier; /* the page's offer that was taken before this one, plus 1; or 0 */
  bool is_taken;
};

struct plan {
  struct pager *pager;
  uint64_t start; /* the period's first call */
  uint32_t period;
  int64_t slack;
  struct offer *offers;
  size_t count, capacity;
  struct shortfall shortfall;
};

static uint64_t slack_up_to(const struct pager *pager, uint64_t most) {
  return lesser(most, budget_capacity(pager->budget) / SLACK_SHARE);
}

uint64_t pager_least_slack(const struct pager *pager) { return slack_up_to(pager, SLACK_MIN); }

/* Needs the pages' passes, as listing the offers leaves them. */
static uint64_t slack_for_period(const struct pager *pager) {
  uint64_t tiled = 0;
  PAGER_EACH (page, pager)
    if (page->has_data && page->most_passes > PASS && !pager_expects_change(pager, page))
      tiled += movable_bytes(page);
  return slack_up_to(pager, tiled > pager->data_bytes / 2 ? SLACK_MAX : SLACK_MIN);
}

bool pager_expects_change(const struct pager *pager, const struct movable *page) {
  if (log_finds_young(&pager->log, page)) return true;
  if (page->changes < 0 || page->changes == CHANGES_OF_A_HABIT) return page->changes > 0;
  return __builtin_popcountll(pager->changes_seen) > 32;
}

static enum offer_kind kind_of(const struct offer *offer) { return offer->order >> 56; }

/* Multiples of the golden ratio lie evenly, so the first pages by this rank do too. */
static uint32_t rank_of(const struct movable *page) {
  const struct mapping *mapping = page->page->mappings;
  return mapping ? (uint32_t)(mapping->address / movable_bytes(page)) * 0x9e3779b9U : 0;
}

/* Twice the binary logarithm, to the nearest whole number. */
static uint64_t class_of(uint64_t number) {
  if (!number) return 0;
  uint64_t whole = 63 - (uint64_t)__builtin_clzll(number);
  uint64_t hundredths = (whole > 32 ? number >> (whole - 32) : number << (32 - whole)) * 100 >> 32;
  return 2 * whole + (hundredths >= 119) + (hundredths >= 168);
}

static void add_offer(struct plan *plan, enum offer_kind kind, uint64_t class, uint32_t rank,
                      struct offer offer) {
  offer.order = (uint64_t)kind << 56 | class << 32 | rank;
  if (array_reserve(&plan->offers, plan->count, &plan->capacity, sizeof offer))
    plan->offers[plan->count++] = offer;
}

/* The gap is from `after` calls past the use up to the call before `gap`. */
static void offer_gap(struct plan *plan, struct touch *touch, uint64_t call, uint32_t after,
                      uint32_t gap, bool is_empty) {
  uint32_t length = (uint32_t)minus(gap, after);
  /* Where births are not foreseen, any empty page gives its frame to the next that needs one. */
  bool is_hole = is_empty && (length >= plan->period / OFFERED_SHARE ||
                              !log_foresees_births(&plan->pager->log));
  if (!length || (!is_hole && length < plan->period / SHORTEST_SHARE)) return;
  struct movable *page = touch->page;
  uint64_t cost = is_empty                                                     ? COST_EMPTY
                  : touch->full_for || pager_expects_change(plan->pager, page) ? COST_CHANGED
                                                                               : COST_UNCHANGED;
  uint64_t bytes = movable_bytes(page);
  /* The copy's cost for each call that the gap covers, so lower is better. Short pages cost more
   * than their bytes. */
  uint64_t dearness = (plan->period * cost << 16) / COST_UNCHANGED / (length + 1) *
                      (bytes < 4 * (uint64_t)COST_OF_A_PAGE ? 2 : 1);
  add_offer(
      plan, is_hole ? OFFER_HOLE : OFFER_GAP, class_of(dearness), rank_of(page),
      (struct offer){.page = page,
                     .decision = is_empty ? &touch->is_offered : &touch->goes,
                     .calls = {(uint32_t)((call - plan->start + after) % plan->period), length}});
}

static void read_touches(struct plan *plan, uint64_t call, bool offers) {
  const struct log *log = &plan->pager->log;
  for (uint64_t i = log_call(log, call)->first_touch; i < log_call(log, call + 1)->first_touch;
       i++) {
    struct touch *touch = log_touch(log, i);
    struct movable *page = touch_page(touch);
    if (!page) continue;
    if (!offers) {
      page->first_touched = lesser(page->first_touched, call);
      page->heat += touch->passes;
      page->most_passes = (uint32_t)greater(page->most_passes, touch->passes);
      continue;
    }
    touch->goes = touch->is_offered = false;
    if (!movable_may_go_away(plan->pager, page)) continue;
    /* A page's last gap ends with its first use in the next period. */
    uint32_t gap =
        page->touch == i + 1 ? (uint32_t)(page->first_touched + plan->period - call) : touch->gap;
    uint32_t full_for = touch->full_for ? (uint32_t)lesser(touch->full_for, gap) : gap;
    offer_gap(plan, touch, call, 1, full_for, false);
    offer_gap(plan, touch, call, full_for, gap, true);
  }
}

static void offer_whole_period(struct plan *plan, struct movable *page) {
  struct offer offer = {.page = page, .calls = {0, plan->period}};
  bool is_on_card = movable_is_on_card(page);
  bool is_in_place = page->prefers_host || (!is_on_card && page->page->frames[PLACE_HOST]);
  bool may_go = movable_may_go_away(plan->pager, page);
  if (page->first_touched == NEVER && may_go) {
    add_offer(plan, OFFER_COLD, (uint64_t)is_on_card * (1 + page->has_data), (uint32_t)page->last,
              offer);
    return;
  }
  /* A page that one call reads this often would come back in a pause at each use, and push out the
   * page that is needed last. */
  if (!may_go && page->most_passes >= PRICE_OF_A_MOVE) return;
  /* A host page is dear to make, so one that is there already counts as a little colder. */
  bool is_sparse = page->most_passes < (page->prefers_host ? PASS : PASS / 2) && page->has_data;
  uint64_t class = is_sparse ? 0 : class_of(page->heat);
  /* A page wrongly taken for sparse costs more than any gap, if a matrix product reads it in
   * place. */
  bool is_sure = is_sparse && !page->is_guessed && pager_unmaps(plan->pager);
  add_offer(plan, is_sure ? OFFER_SPARSE : OFFER_DENSE,
            4 * class + (is_in_place ? 0 : 5 + (uint64_t)is_on_card), rank_of(page), offer);
}

static void list_offers(struct plan *plan) {
  struct pager *pager = plan->pager;
  PAGER_EACH (page, pager) {
    page->first_touched = NEVER;
    page->heat = page->most_passes = 0;
    page->choice = 0;
  }
  for (int offers = 0; offers < 2; offers++)
    for (uint64_t call = plan->start; call < pager->log.now; call++)
      read_touches(plan, call, offers);
  PAGER_EACH (page, pager)
    if (!movable_is_fixed(page)) offer_whole_period(plan, page);
}

static int by_order(const void *a, const void *b) {
  const struct offer *offers[] = {a, b};
  return (offers[0]->order > offers[1]->order) - (offers[0]->order < offers[1]->order);
}

static void set_taken(struct plan *plan, struct offer *offer, bool is_taken) {
  int64_t bytes = (int64_t)movable_bytes(offer->page);
  if (offer->is_taken != is_taken)
    shortfall_add(&plan->shortfall, offer->calls, is_taken ? -bytes : bytes);
  offer->is_taken = is_taken;
}

static bool is_off_card_at(const struct plan *plan, const struct movable *page, uint32_t call) {
  for (size_t at = page->choice; at; at = plan->offers[at - 1].earlier) {
    const struct offer *offer = &plan->offers[at - 1];
    if (offer->is_taken &&
        (call + plan->period - offer->calls.first) % plan->period < offer->calls.count)
      return true;
  }
  return false;
}

static bool would_help(const struct plan *plan, const struct offer *offer) {
  const struct shortfall *shortfall = &plan->shortfall;
  const struct movable *page = offer->page;
  if (offer->is_taken || (page->choice && !plan->offers[page->choice - 1].decision)) return false;
  if (kind_of(offer) == OFFER_HOLE) return true;
  if (kind_of(offer) == OFFER_DENSE)
    return shortfall_most(shortfall) > plan->slack &&
           !is_off_card_at(plan, page, shortfall_worst_call(shortfall));
  return shortfall_most(shortfall) > 0 && shortfall_most_in(shortfall, offer->calls) > 0;
}

/* A page in place has no gaps. */
static void take(struct plan *plan, struct offer *offer) {
  struct movable *page = offer->page;
  for (size_t at = page->choice; at && !offer->decision; at = plan->offers[at - 1].earlier)
    set_taken(plan, &plan->offers[at - 1], false);
  set_taken(plan, offer, true);
  offer->earlier = page->choice;
  page->choice = (size_t)(offer - plan->offers) + 1;
}

static void choose(struct plan *plan) {
  struct offer *end = plan->offers + plan->count;
  qsort(plan->offers, plan->count, sizeof *plan->offers, by_order);
  for (struct offer *offer = plan->offers; offer < end; offer++)
    if (would_help(plan, offer)) take(plan, offer);
  /* The worst call moves as pages are put in place. */
  for (bool has_taken = true; has_taken && shortfall_most(&plan->shortfall) > plan->slack;) {
    has_taken = false;
    for (struct offer *offer = plan->offers; offer < end; offer++) {
      if (kind_of(offer) != OFFER_DENSE || !would_help(plan, offer)) continue;
      take(plan, offer);
      has_taken = true;
    }
  }
  for (struct offer *offer = end; offer-- > plan->offers;)
    if (offer->is_taken && kind_of(offer) != OFFER_HOLE && kind_of(offer) != OFFER_DENSE &&
        shortfall_most_in(&plan->shortfall, offer->calls) + (int64_t)movable_bytes(offer->page) <=
            0)
      set_taken(plan, offer, false);
}

/* What the plan wants of a page in the gap that it is in now. */
static void apply(struct plan *plan, struct movable *page, bool is_new_period) {
  struct pager *pager = plan->pager;
  const struct offer *whole = page->choice ? &plan->offers[page->choice - 1] : NULL;
  if (whole && (whole->decision || !whole->is_taken)) whole = NULL;
  const struct touch *touch =
      page->first_touched == NEVER ? NULL : log_last_touch(&pager->log, page);
  if (!touch)
    page->next = NEVER;
  else if (!log_foresees(&pager->log, page) || !page->has_data ||
           (is_new_period && !log_finds_young(&pager->log, page)))
    page->next = page->first_touched + plan->period;
  page->is_offered = !touch || touch->is_offered;
  page->prefers_host = whole && kind_of(whole) != OFFER_COLD;
  if (page->prefers_host) page->paid = 0;
  bool is_lowered = page->prefers_host && movable_is_on_card(page);
  /* Where new tensors lie elsewhere each time, the last plan has sent others in this one's stead.
   */
  bool is_replaced =
      !is_new_period && !log_foresees_births(&pager->log) && log_finds_young(&pager->log, page);
  bool goes = whole ? !page->prefers_host : touch && touch->goes && !is_replaced;
  if (is_lowered || (goes && page->has_data && movable_is_on_card(page)))
    (void)movable_send(pager, page);
  if (is_lowered && page->state != PAGE_MAPPED) page->insists = true;
  pager->must_lower |= is_lowered && pager_unmaps(pager) && !movable_may_go_away(pager, page);
  movable_refile(pager, page);
}

/* A plan's cost goes by the period's calls and by the pages, and so does the time between two. */
static bool is_due(const struct pager *pager) {
  const struct log *log = &pager->log;
  uint64_t since = log->now - pager->planned_at;
  if (!log->period || log->misses & 1 || log->now - log->jumped_at < CALLS_TO_TRUST ||
      since < greater(CALLS_BETWEEN_PLANS, greater(log->period, pager->page_count) / 8))
    return false;
  /* A job that has come to fit needs no new plan each time that its calls change. */
  bool is_calm = !pager->is_unsettled && !gauge_read(&pager->budget->spilled) &&
                 log->now - pager->copied_at > PERIODS_BETWEEN_PLANS * log->period;
  return (log->jumped_at > pager->planned_at && !is_calm) || !pager->planned_at ||
         since >= (pager->is_unsettled ? 1 : PERIODS_BETWEEN_PLANS) * log->period;
}

void pager_plan(struct pager *pager) {
  const struct log *log = &pager->log;
  pager_anticipate(pager);
  if (!is_due(pager)) return;
  bool is_new_period = log->jumped_at > pager->planned_at || !pager->planned_at;
  pager->planned_at = log->now;
  pager->is_unsettled = false;
  uint64_t total = 0;
  uint64_t capacity = pager_capacity(pager, &total);
  uint64_t allowed = minus(gauge_read(&pager->budget->spill_ceiling), minus(total, capacity));
  struct plan plan = {
      .pager = pager, .start = log->now - log->period, .period = (uint32_t)log->period};
  list_offers(&plan);
  if (pager_unmaps(pager) && total > capacity)
    plan.slack = (int64_t)lesser(slack_for_period(pager), allowed);
  if (!shortfall_init(&plan.shortfall, plan.period, (int64_t)(total - capacity) + plan.slack)) {
    free(plan.offers);
    return;
  }
  if (plan.count) choose(&plan);
  for (size_t i = 0; i < plan.count; i++)
    if (plan.offers[i].decision) *plan.offers[i].decision = plan.offers[i].is_taken;
  PAGER_EACH (page, pager) apply(&plan, page, is_new_period);
  pager->needs_seal = true;
  shortfall_destroy(&plan.shortfall);
  free(plan.offers);
}
