/* The traffic on the bus by the kind of data, and the time that the card waits for it. */
#include "pool/paging/pager.h"

/* A call that should take this long to read its pages in place is worth two events. */
#define READING_TIMED (200 * MICROSECOND)

/* The kind of data that is not young. A page in place is never compared with a copy. Once its data
 * is two periods old, it counts as changing if the job trains, and otherwise as the lasting kind
 * with more traffic so far. */
static enum data_kind lasting_kind(const struct pager *pager, const struct movable *page) {
  const struct log *log = &pager->log;
  const uint64_t *by_kind = pager->accounts.by_kind;
  if (page->changes < 0) return DATA_UNCHANGED;
  if (page->changes == CHANGES_OF_A_HABIT) return DATA_CHANGING;
  bool has_lasted = log->period && log->now - page->filled_at > 2 * log->period;
  if (!has_lasted || !page->page->frames[PLACE_HOST]) return DATA_KINDS;
  if (steps_train(&pager->accounts.steps, log) || by_kind[DATA_CHANGING] > by_kind[DATA_UNCHANGED])
    return DATA_CHANGING;
  return by_kind[DATA_UNCHANGED] ? DATA_UNCHANGED : DATA_KINDS;
}

/* DATA_KINDS if it is not known. */
static enum data_kind kind_of(const struct pager *pager, const struct movable *page) {
  enum data_kind kind = log_finds_young(&pager->log, page) ? DATA_YOUNG : lasting_kind(pager, page);
  bool is_written = kind == DATA_YOUNG || kind == DATA_CHANGING;
  return is_written && steps_grow(&pager->accounts.steps) ? DATA_GROWING : kind;
}

void accounts_note_copy(struct pager *pager, const struct movable *page, enum place to) {
  struct accounts *accounts = &pager->accounts;
  gauge_add(&pager->moved, movable_bytes(page));
  *(to == PLACE_CARD ? &accounts->to_card : &accounts->to_host) += movable_bytes(page);
  accounts->by_kind[kind_of(pager, page)] += movable_bytes(page);
}

static void add_reading(struct pager *pager, enum data_kind kind, uint64_t ns) {
  pager->accounts.in_place_ns += ns;
  pager->accounts.by_kind[kind] += ns / MICROSECOND * pager->costs.bus_rate / 1000;
}

/* All that the call reads in place counts as the kind that it reads most of. */
static void note_reading(struct pager *pager, struct reach *reach) {
  uint64_t by_kind[DATA_KINDS + 1] = {0};
  uint64_t bytes = 0;
  enum data_kind most = DATA_KINDS;
  for (const struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    const struct movable *page = hold_page(hold);
    if (!page || movable_is_on_card(page)) continue;
    enum data_kind kind = kind_of(pager, page);
    bytes += hold->bytes * hold->passes / PASS;
    by_kind[kind] += hold->bytes * hold->passes / PASS;
    if (by_kind[kind] > by_kind[most]) most = kind;
  }
  uint64_t ns =
      lesser(bytes, UINT64_MAX / MILLISECOND) * MILLISECOND / greater(pager->costs.bus_rate, 1);
  if (ns >= READING_TIMED && !reach->timing) reach->timing = timing_new(TIMED_READING);
  if (!reach->timing) {
    add_reading(pager, most, ns);
    return;
  }
  reach->timing->reading_ns = ns;
  reach->timing->reading_kind = most;
}

static uint64_t note_need(struct pager *pager) {
  uint64_t need = pager->data_bytes + pager->regions.fixed_bytes;
  pager->accounts.peak_need = greater(pager->accounts.peak_need, need);
  return need;
}

static uint64_t stalled_ns(const struct pager *pager) {
  return pager->accounts.stalled_ns + gauge_read(&pager->paused_ns);
}

static uint64_t waited_ns(const struct pager *pager) {
  return stalled_ns(pager) + pager->accounts.in_place_ns;
}

static void note_later_call(struct pager *pager) {
  struct later_steps *later = &pager->accounts.later;
  later->ended_at = budget_now(pager->budget);
  if (__builtin_popcountll(++later->calls) > 1) return;
  struct moment now = {later->ended_at, waited_ns(pager)};
  later->began = later->calls > 1 ? later->next : now;
  later->next = now;
}

void accounts_note_call(struct pager *pager, struct reach *reach) {
  uint64_t need = note_need(pager);
  if (!pager->is_short || !reach->hold_count) return;
  steps_note_call(pager, need);
  note_later_call(pager);
  if (gauge_read(&pager->budget->spilled) > pager->accounts.away) note_reading(pager, reach);
}

void accounts_note_timing(struct pager *pager, const struct timing *timing, uint64_t ns) {
  if (timing->kind == TIMED_STALL) pager->accounts.stalled_ns += ns;
  add_reading(pager, timing->reading_kind, lesser(ns, timing->reading_ns));
  if (pager->accounts.later.calls) pager->accounts.later.ended_at = budget_now(pager->budget);
}

/* Without `fits`, the pager knows neither what the job had before it started, nor which pages hold
 * data. All that is held then counts as in use. */
struct traffic accounts_read(struct pager *pager) {
  const struct accounts *accounts = &pager->accounts;
  const struct budget *budget = pager->budget;
  uint64_t spilled = gauge_read(&budget->spilled);
  uint64_t need = note_need(pager);
  struct step_need step = steps_need(&accounts->steps);
  uint64_t later_ns = accounts->later.ended_at - accounts->later.began.ns;
  struct traffic traffic = {
      .on_card = minus(need, spilled),
      .away = accounts->away,
      .in_place = minus(spilled, accounts->away),
      .peak_need = accounts->peak_need,
      .peak_host = gauge_read(&budget->peak_host),
      .to_card = accounts->to_card,
      .to_host = accounts->to_host,
      .stalled_ns = stalled_ns(pager),
      .in_place_ns = accounts->in_place_ns,
      .later_ns = later_ns,
      .later_wait_ns = lesser(waited_ns(pager) - accounts->later.began.waited_ns, later_ns),
      .steps = accounts->steps.count,
      .batch_need = step.batch,
      .other_need = step.other};
  for (int kind = 0; kind < DATA_KINDS; kind++) traffic.by_kind[kind] = accounts->by_kind[kind];
  if (budget->settings.fits) return traffic;
  traffic.on_card = gauge_read(&budget->held);
  traffic.peak_need = gauge_read(&budget->peak_held) + gauge_read(&budget->peak_spilled);
  return traffic;
}
