/* The queue for a card: one record for each waiting thread, rewritten at every poll. */
#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/neighbours/neighbours.h"
#include "shim/neighbours/order.h"
#include "shim/neighbours/self.h"

#include <stdatomic.h>
#include <string.h>

/* A turn that has been silent this long belongs to a stopped process, and is passed over. */
#define SILENCE_NS CLOCK_SECOND
/* Records are read one by one while they change, so a deadlock is believed only once it lasts. */
#define DEADLOCK_NS (CLOCK_SECOND / 4)
#define ANSWER_NS (CLOCK_SECOND / 500)

/* Beyond either number, waiting is plain polling. */
enum { TURNS_MAX = 128, PARTIES_MAX = 1024 };

/* Kept here and not in struct turn, so that a thread that is cancelled while it waits leaves no
 * pointer to its stack behind. */
struct place {
  struct record_key key; /* its serial is 0 while the place is free */
  struct record record;
  struct record_file file;
  uint64_t chosen_at; /* since when every verdict has been to yield, or 0 */
};

struct gathering {
  struct party parties[PARTIES_MAX];
  size_t count;
  bool is_cut;
};

static struct place places[TURNS_MAX];
static bool has_warned;

/* For each ordinal: the time of the last answer of neighbours_waiting, with it in the lowest bit.
 */
static _Atomic uint64_t answers[DEVICES_MAX];

static uint64_t capped(uint64_t bytes) {
  return bytes < RECORD_BYTES_MAX ? bytes : RECORD_BYTES_MAX;
}

/* A time in the future is from a process with another clock, whose place in the order is unknown.
 */
static bool is_polling(const struct record *record) {
  return clock_now() - record->polled_at < SILENCE_NS;
}

static void note_waiter(void *found, const struct record_key *key, const struct record *record) {
  (void)key;
  if (is_polling(record)) *(bool *)found = true;
}

static _Atomic uint64_t *answer_for(const struct card *card) {
  return &answers[(unsigned)card->ordinal % DEVICES_MAX];
}

bool neighbours_waiting(const struct card *card) {
  const struct self *self = self_lock();
  bool found = false;
  folder_scan(&self->shared, &(struct scan){.uuid = card->uuid,
                                            .only_turns = true,
                                            .self = self->process,
                                            .visit = note_waiter,
                                            .context = &found});
  atomic_store(answer_for(card), (clock_now() & ~UINT64_C(1)) | found);
  self_unlock();
  return found;
}

bool neighbours_queue_ahead(const struct card *card) {
  uint64_t answer = atomic_load(answer_for(card));
  return clock_now() - answer < ANSWER_NS ? answer & 1 : neighbours_waiting(card);
}

static void warn_once(const struct self *self, const char *cause) {
  if (!has_warned)
    log_line(LOG_LEVEL_WARN,
             "cannot queue in \"%.512s\": %s; waiting by plain polling, in no order. "
             "Set GPUSHIM_DIR to a folder of your own",
             self->shared.path, cause);
  has_warned = true;
}

static struct place *find_place(uint64_t serial) {
  for (size_t i = 0; i < TURNS_MAX; i++)
    if (places[i].key.serial == serial) return &places[i];
  return NULL;
}

static struct place *place_of(const struct turn *turn) {
  return turn->serial ? find_place(turn->serial) : NULL;
}

static const char *announce(const struct self *self, struct place *place, const struct turn *turn) {
  place->record.wanted = capped(turn->wanted);
  place->record.counters.held = capped(turn->holds);
  place->record.polled_at = clock_now();
  const char *cause = place->file.is_open ? NULL : folder_prepare(&self->shared);
  return cause ? cause : folder_write(&self->shared, &place->key, &place->file, &place->record);
}

void neighbours_join(struct turn *turn, const struct card *card, uint64_t wanted, uint64_t holds) {
  *turn = (struct turn){.wanted = wanted, .holds = holds};
  const struct self *self = self_lock();
  struct place *place = find_place(0);
  if (place) {
    self_describe(RECORD_WAIT, card, &place->key, &place->record);
    place->record.joined_at = clock_now();
    turn->serial = place->key.serial;
    /* A failure shows again at the first poll, which reports it. */
    announce(self, place, turn);
  }
  self_unlock();
}

static void gather(void *context, const struct record_key *key, const struct record *record) {
  struct gathering *gathering = context;
  bool is_waiting = key->kind == RECORD_WAIT;
  if (is_waiting && !is_polling(record)) return;
  if (gathering->count == PARTIES_MAX) {
    gathering->is_cut = true;
    return;
  }
  gathering->parties[gathering->count++] = (struct party){.process = key->process,
                                                          .holds = record->counters.held,
                                                          .is_waiting = is_waiting,
                                                          .wanted = record->wanted,
                                                          .joined_at = record->joined_at,
                                                          .serial = key->serial};
}

/* Adds everyone on the card but `place` itself. Returns null, or why the picture is not whole. */
static const char *gather_others(const struct self *self, const struct place *place,
                                 struct gathering *gathering) {
  for (const struct place *other = places; other < places + TURNS_MAX; other++)
    if (other != place && other->key.serial &&
        memcmp(other->key.uuid, place->key.uuid, sizeof place->key.uuid) == 0)
      gather(gathering, &other->key, &other->record);
  struct scan scan = {.uuid = place->key.uuid,
                      .remove_damaged = true,
                      .self = self->process,
                      .visit = gather,
                      .context = gathering};
  const char *cause = folder_scan(&self->shared, &scan);
  if (cause) return cause;
  if (scan.damaged) return "it holds damaged records";
  return gathering->is_cut ? "it holds too many records" : NULL;
}

static enum verdict judge(const struct self *self, struct place *place, const struct turn *turn,
                          uint64_t free_bytes) {
  static struct gathering gathering;
  const char *cause = announce(self, place, turn);
  gathering.count = 0;
  gathering.is_cut = false;
  gather(&gathering, &place->key, &place->record);
  if (!gathering.count) return VERDICT_HOLD; /* stopped since the announcement */
  const struct party *waiter = gathering.parties;
  if (!order_is_possible(place->record.total, waiter)) return VERDICT_YIELD;

  if (!cause) cause = gather_others(self, place, &gathering);
  if (cause) warn_once(self, cause);
  struct parties queue = {gathering.parties, gathering.count, place->record.total,
                          capped(free_bytes)};
  enum verdict verdict = cause ? VERDICT_TRY : order_verdict(&queue, waiter);
  if (verdict != VERDICT_YIELD) {
    place->chosen_at = 0;
    return verdict;
  }
  if (!place->chosen_at) place->chosen_at = clock_now();
  return clock_now() - place->chosen_at < DEADLOCK_NS ? VERDICT_TRY : VERDICT_YIELD;
}

enum verdict neighbours_poll(struct turn *turn, uint64_t free_bytes) {
  const struct self *self = self_lock();
  struct place *place = place_of(turn);
  enum verdict verdict = place ? judge(self, place, turn, free_bytes) : VERDICT_TRY;
  self_unlock();
  return verdict;
}

static void vacate(struct place *place) {
  folder_close(&place->file);
  *place = (struct place){0};
}

void neighbours_leave(struct turn *turn) {
  const struct self *self = self_lock();
  struct place *place = place_of(turn);
  if (place) {
    folder_remove(&self->shared, &place->key);
    vacate(place);
  }
  turn->serial = 0;
  self_unlock();
}

void turns_after_fork(void) {
  for (size_t i = 0; i < TURNS_MAX; i++)
    if (places[i].key.serial) vacate(&places[i]);
  for (size_t i = 0; i < DEVICES_MAX; i++) atomic_store(&answers[i], 0);
  has_warned = false;
}
