/* The queue for a card: one record for each waiting thread, rewritten at every poll. */
#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/neighbours/neighbours.h"
#include "shim/neighbours/order.h"
#include "shim/neighbours/self.h"

#include <stdatomic.h>
#include <string.h>

/* A waiter that has been silent this long belongs to a stopped process, and is passed over. */
#define SILENCE_NS CLOCK_SECOND
/* Records are read one by one while they change, so a deadlock is believed only once it lasts. */
#define DEADLOCK_NS (CLOCK_SECOND / 4)
#define ANSWER_NS (CLOCK_SECOND / 500)

/* Beyond either number, waiting is plain polling. */
enum { WAITERS_MAX = 128, ENTRIES_MAX = 1024 };

/* Kept here and not in struct waiter, so that a thread that is cancelled while it waits leaves no
 * pointer to its stack behind. */
struct slot {
  struct record_key key; /* its serial is 0 while the slot is free */
  struct record record;
  struct record_file file;
  uint64_t chosen_at; /* since when every verdict has been to yield, or 0 */
};

struct snapshot {
  struct queue_entry entries[ENTRIES_MAX];
  size_t count;
  bool is_cut;
};

static struct slot slots[WAITERS_MAX];
static bool has_warned;

/* For each ordinal: when neighbours_waiting last answered, with the answer in the lowest bit. */
static _Atomic uint64_t answers[DEVICES_MAX];

static struct promise {
  uint64_t before; /* only those who came before this time count */
  uint64_t bytes, counted_at;
} promises[DEVICES_MAX];

static uint64_t capped(uint64_t bytes) {
  return bytes < RECORD_BYTES_MAX ? bytes : RECORD_BYTES_MAX;
}

/* A time in the future counts as silence: it is from a process with another clock, whose place in
 * the order is unknown. */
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
  SCOPED_LOCK(&neighbours_lock);
  bool found = false;
  scan_others(&(struct scan){.uuid = card->uuid,
                             .kinds = RECORD_BIT(RECORD_WAIT),
                             .visit = note_waiter,
                             .context = &found});
  atomic_store(answer_for(card), (clock_now() & ~UINT64_C(1)) | found);
  return found;
}

bool neighbours_queue_ahead(const struct card *card) {
  uint64_t answer = atomic_load(answer_for(card));
  return clock_now() - answer < ANSWER_NS ? answer & 1 : neighbours_waiting(card);
}

static void add_promise(void *context, const struct record_key *key, const struct record *record) {
  struct promise *promise = context;
  (void)key;
  if (is_polling(record) && record->joined_at < promise->before) promise->bytes += record->wanted;
}

uint64_t neighbours_promised(const struct card *card) {
  SCOPED_LOCK(&neighbours_lock);
  struct promise *promise = &promises[(unsigned)card->ordinal % DEVICES_MAX];
  if (clock_now() - promise->counted_at < ANSWER_NS) return promise->bytes;
  *promise = (struct promise){.before = UINT64_MAX, .counted_at = clock_now()};
  for (const struct slot *own = slots; own < slots + WAITERS_MAX; own++)
    if (own->key.serial && memcmp(own->key.uuid, card->uuid, sizeof card->uuid) == 0)
      promise->before = lesser(promise->before, own->record.joined_at);
  scan_others(&(struct scan){.uuid = card->uuid,
                             .kinds = RECORD_BIT(RECORD_WAIT) | RECORD_BIT(RECORD_CLAIM),
                             .visit = add_promise,
                             .context = promise});
  return promise->bytes;
}

static void warn_once(const char *cause) {
  if (!has_warned)
    log_line(LOG_LEVEL_WARN,
             "cannot queue in \"%.512s\": %s; waiting by plain polling, in no order. "
             "Set GPUSHIM_DIR to a folder of your own",
             shared_folder()->path, cause);
  has_warned = true;
}

static struct slot *find_slot(uint64_t serial) {
  for (size_t i = 0; i < WAITERS_MAX; i++)
    if (slots[i].key.serial == serial) return &slots[i];
  return NULL;
}

static struct slot *slot_of(const struct waiter *waiter) {
  return waiter->serial ? find_slot(waiter->serial) : NULL;
}

static const char *announce(struct slot *slot, const struct waiter *waiter) {
  slot->record.wanted = capped(waiter->wanted);
  slot->record.counters.held = capped(waiter->holds);
  slot->record.polled_at = clock_now();
  const char *cause = slot->file.is_open ? NULL : folder_prepare(shared_folder());
  return cause ? cause : folder_write(shared_folder(), &slot->key, &slot->file, &slot->record);
}

static struct slot *occupy(struct waiter *waiter, enum record_kind kind, const struct card *card) {
  struct slot *slot = find_slot(0);
  if (!slot) return NULL;
  self_describe(kind, card, &slot->key, &slot->record);
  slot->record.joined_at = clock_now();
  waiter->serial = slot->key.serial;
  return slot;
}

void neighbours_join(struct waiter *waiter, const struct card *card, uint64_t wanted,
                     uint64_t holds) {
  *waiter = (struct waiter){.wanted = wanted, .holds = holds};
  SCOPED_LOCK(&neighbours_lock);
  struct slot *slot = occupy(waiter, RECORD_WAIT, card);
  if (slot) announce(slot, waiter); /* a failure shows again at the first poll, which reports it */
}

void neighbours_claim(struct waiter *waiter, const struct card *card, uint64_t wanted) {
  SCOPED_LOCK(&neighbours_lock);
  struct slot *slot = waiter->serial ? slot_of(waiter) : occupy(waiter, RECORD_CLAIM, card);
  waiter->wanted = wanted;
  if (slot) announce(slot, waiter);
}

static void gather(void *context, const struct record_key *key, const struct record *record) {
  struct snapshot *snapshot = context;
  bool is_waiting = key->kind == RECORD_WAIT;
  if (is_waiting ? !is_polling(record) : key->kind != RECORD_USE) return;
  if (snapshot->count == ENTRIES_MAX) {
    snapshot->is_cut = true;
    return;
  }
  snapshot->entries[snapshot->count++] = (struct queue_entry){.process = key->process,
                                                              .holds = record->counters.held,
                                                              .is_waiting = is_waiting,
                                                              .wanted = record->wanted,
                                                              .joined_at = record->joined_at,
                                                              .serial = key->serial};
}

/* Adds everyone on the card but `slot` itself. Returns null, or why the picture is not whole. */
static const char *gather_others(const struct slot *slot, struct snapshot *snapshot) {
  for (const struct slot *other = slots; other < slots + WAITERS_MAX; other++)
    if (other != slot && other->key.serial &&
        memcmp(other->key.uuid, slot->key.uuid, sizeof slot->key.uuid) == 0)
      gather(snapshot, &other->key, &other->record);
  struct scan scan = {
      .uuid = slot->key.uuid, .remove_damaged = true, .visit = gather, .context = snapshot};
  const char *cause = scan_others(&scan);
  if (cause) return cause;
  if (scan.damaged) return "it holds damaged records";
  return snapshot->is_cut ? "it holds too many records" : NULL;
}

static enum verdict judge(struct slot *slot, const struct waiter *waiter, uint64_t free_bytes) {
  static struct snapshot snapshot;
  const char *cause = announce(slot, waiter);
  snapshot.count = 0;
  snapshot.is_cut = false;
  gather(&snapshot, &slot->key, &slot->record);
  if (!snapshot.count) return VERDICT_HOLD; /* this process was stopped since `announce` */
  const struct queue_entry *own = snapshot.entries;
  if (!order_is_possible(slot->record.total, own)) return VERDICT_YIELD;

  if (!cause) cause = gather_others(slot, &snapshot);
  if (cause) warn_once(cause);
  struct waiting_queue queue = {snapshot.entries, snapshot.count, slot->record.total,
                                capped(free_bytes)};
  enum verdict verdict = cause ? VERDICT_TRY : order_verdict(&queue, own);
  if (verdict != VERDICT_YIELD) {
    slot->chosen_at = 0;
    return verdict;
  }
  if (!slot->chosen_at) slot->chosen_at = clock_now();
  return clock_now() - slot->chosen_at < DEADLOCK_NS ? VERDICT_TRY : VERDICT_YIELD;
}

enum verdict neighbours_poll(struct waiter *waiter, uint64_t free_bytes) {
  SCOPED_LOCK(&neighbours_lock);
  struct slot *slot = slot_of(waiter);
  return slot ? judge(slot, waiter, free_bytes) : VERDICT_TRY;
}

static void vacate(struct slot *slot) {
  folder_close(&slot->file);
  *slot = (struct slot){0};
}

void neighbours_leave(struct waiter *waiter) {
  SCOPED_LOCK(&neighbours_lock);
  struct slot *slot = slot_of(waiter);
  if (slot) {
    folder_remove(shared_folder(), &slot->key);
    vacate(slot);
  }
  waiter->serial = 0;
}

void queue_after_fork(void) {
  for (size_t i = 0; i < WAITERS_MAX; i++)
    if (slots[i].key.serial) vacate(&slots[i]);
  for (size_t i = 0; i < DEVICES_MAX; i++) atomic_store(&answers[i], 0);
  memset(promises, 0, sizeof promises);
  has_warned = false;
}
