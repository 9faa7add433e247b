#include "shim/neighbours/asks.h"

#include "shim/base/clock.h"
#include "shim/neighbours/self.h"

#include <string.h>

/* A ring is lost on a process that is not listening just then, so it is repeated. */
#define RING_INTERVAL (4 * MILLISECOND)
/* How long to wait for an addressee that goes on publishing, but neither answers nor frees
 * memory. */
#define STUCK_AFTER (10 * CLOCK_SECOND)

struct hearing {
  struct ask *ask;
  bool is_there;
};

static void hear(void *context, const struct record_key *key, const struct record *record) {
  struct hearing *hearing = context;
  struct ask *ask = hearing->ask;
  if (memcmp(key->uuid, ask->key.uuid, sizeof key->uuid) != 0) return;
  hearing->is_there = record_is_fresh(record);
  if (record->counters.held >= ask->held) return;
  ask->held = record->counters.held;
  ask->held_at = clock_now();
}

/* Rings every card's record of the addressee, since it listens on only one of them. False if the
 * addressee is gone, stopped or stuck. */
static bool ring(struct ask *ask) {
  struct hearing hearing = {.ask = ask};
  ask->rung_at = clock_now();
  (void)scan_others(&(struct scan){.kinds = RECORD_BIT(RECORD_USE),
                                   .process = ask->addressee,
                                   .rings = true,
                                   .visit = hear,
                                   .context = &hearing});
  return hearing.is_there && clock_now() - ask->held_at < STUCK_AFTER;
}

bool ask_send(struct ask *ask, const struct neighbour *addressee, uint64_t bytes, bool is_patient) {
  SCOPED_LOCK(&neighbours_lock);
  struct record record;
  *ask = (struct ask){.held = addressee->counters.held, .held_at = clock_now()};
  self_describe(RECORD_ASK, &addressee->card, &ask->key, &record);
  record.wanted = lesser(bytes, RECORD_BYTES_MAX);
  record.joined_at = ask->held_at;
  record.ask = (struct ask_terms){addressee->process, is_patient};
  if (folder_write(shared_folder(), &ask->key, &ask->file, &record)) return false;
  ask->addressee = addressee->process;
  (void)ring(ask);
  return true;
}

static void end(struct ask *ask, bool is_answered) {
  if (!is_answered) folder_remove(shared_folder(), &ask->key);
  folder_close(&ask->file);
  *ask = (struct ask){0};
}

enum ask_state ask_poll(struct ask *ask) {
  SCOPED_LOCK(&neighbours_lock);
  bool is_answered = !folder_still_has(&ask->file);
  if (!is_answered && (clock_now() - ask->rung_at < RING_INTERVAL || ring(ask))) return ASK_OPEN;
  end(ask, is_answered);
  return is_answered ? ASK_ANSWERED : ASK_UNHEARD;
}

void ask_withdraw(struct ask *ask) {
  if (!ask->addressee) return;
  SCOPED_LOCK(&neighbours_lock);
  end(ask, false);
}

struct inbox {
  struct order order;
  uint64_t sent_at;
};

static void receive(void *context, const struct record_key *key, const struct record *record) {
  struct inbox *inbox = context;
  if (record->ask.addressee == self_identity() && record->joined_at <= inbox->sent_at)
    *inbox = (struct inbox){{*key, record->wanted, record->ask.is_patient}, record->joined_at};
}

struct order neighbours_next_order(const struct card *card) {
  SCOPED_LOCK(&neighbours_lock);
  struct inbox inbox = {.sent_at = UINT64_MAX};
  (void)scan_others(&(struct scan){
      .uuid = card->uuid, .kinds = RECORD_BIT(RECORD_ASK), .visit = receive, .context = &inbox});
  return inbox.order;
}

void neighbours_answer(const struct order *order) {
  SCOPED_LOCK(&neighbours_lock);
  if (order->key.process) folder_remove(shared_folder(), &order->key);
}
