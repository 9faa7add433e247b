/* Chooses which neighbour to ask for room, and for how much. asks.h declares these functions. */
#include "shim/base/clock.h"
#include "shim/neighbours/asks.h"
#include "shim/neighbours/self.h"

#include <stdlib.h>

enum { NEIGHBOURS_MAX = 64 };

/* A little more is asked for than is lacking, so that the next small request needs no ask. */
static uint64_t with_margin(const struct card *card, uint64_t lack) {
  return plus(lack, lesser(card->total / 64, 128 * MIB));
}

struct survey {
  size_t count;
  struct neighbour list[NEIGHBOURS_MAX];
};

/* Lists the card's other processes; the caller frees the result. Null if malloc fails. Without
 * `wants_busy`, also null if the card had no other process so recently that none can be idle
 * yet. */
static struct survey *survey_card(const struct card *card, bool wants_busy) {
  static _Atomic uint64_t alone_until[DEVICES_MAX];
  _Atomic uint64_t *until = &alone_until[(unsigned)card->ordinal % DEVICES_MAX];
  if (!wants_busy && clock_now() < *until) return NULL;
  struct survey *survey = malloc(sizeof *survey); /* the stack may be short */
  if (survey) survey->count = neighbours_list(card, survey->list, NEIGHBOURS_MAX, NULL);
  if (survey && !survey->count) *until = clock_now() + IDLE_AFTER / 2;
  return survey;
}

static bool is_idle(const struct neighbour *neighbour) {
  return neighbour->listens && neighbour->presence.activity >= ACTIVITY_IDLE;
}

static bool may_ask(const struct appeal *appeal, const struct neighbour *neighbour) {
  const struct presence *presence = &neighbour->presence;
  if (!neighbour->listens || !presence->offer || neighbour->wanted) return false;
  if (!presence->fits && !appeal->takes_caches) return false;
  return is_idle(neighbour) ||
         (appeal->is_patient && presence->fits && neighbour->process > appeal->last_busy);
}

static bool comes_before(const struct neighbour *a, const struct neighbour *b) {
  if (is_idle(a) != is_idle(b)) return is_idle(a);
  if (!is_idle(a)) return a->process < b->process;
  if (!a->presence.fits != !b->presence.fits) return !a->presence.fits;
  return a->presence.busy_at < b->presence.busy_at;
}

bool appeal_begin(struct appeal *appeal, const struct card *card, struct waiter *place,
                  uint64_t wanted, uint64_t lack) {
  KEEP_ERRNO;
  struct survey *survey = appeal->is_over ? NULL : survey_card(card, appeal->is_patient);
  const struct neighbour *first = NULL;
  appeal->offered = 0;
  for (size_t i = 0; survey && i < survey->count; i++) {
    const struct neighbour *neighbour = &survey->list[i];
    if (!may_ask(appeal, neighbour)) continue;
    appeal->offered = plus(appeal->offered, neighbour->presence.offer);
    if (!first || comes_before(neighbour, first)) first = neighbour;
  }
  if (first && (!appeal->needs_all || appeal->offered >= lack)) {
    if (!is_idle(first)) appeal->last_busy = first->process;
    neighbours_claim(place, card, wanted);
    appeal->is_over = !ask_send(&appeal->ask, first, with_margin(card, lack), appeal->is_patient);
  }
  free(survey);
  return appeal_is_open(appeal);
}

bool appeal_poll(struct appeal *appeal) {
  return appeal_is_open(appeal) && ask_poll(&appeal->ask) == ASK_OPEN;
}

uint64_t appeal_expects(const struct appeal *appeal, const struct card *card, uint64_t lack) {
  return appeal_is_open(appeal) ? lesser(appeal->offered, with_margin(card, lack)) : 0;
}

static bool count_caches(const struct survey *survey) {
  bool has_asked = false;
  for (size_t i = 0; i < survey->count; i++) {
    const struct neighbour *neighbour = &survey->list[i];
    struct ask ask;
    if (!is_idle(neighbour) || !neighbour->presence.is_guess ||
        !ask_send(&ask, neighbour, 0, false))
      continue;
    while (ask_poll(&ask) == ASK_OPEN) clock_sleep(ASK_INTERVAL);
    has_asked = true;
  }
  return has_asked;
}

uint64_t neighbours_offer(const struct card *card) {
  KEEP_ERRNO;
  struct survey *survey = survey_card(card, false);
  if (survey && count_caches(survey))
    survey->count = neighbours_list(card, survey->list, NEIGHBOURS_MAX, NULL);
  uint64_t bytes = 0;
  for (size_t i = 0; survey && i < survey->count; i++)
    if (is_idle(&survey->list[i]) && !survey->list[i].presence.is_guess)
      bytes = plus(bytes, survey->list[i].presence.offer);
  free(survey);
  return round_down(lesser(bytes, card->total), SLOT_BYTES);
}
