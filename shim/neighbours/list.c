/* neighbours_list: merges the shared folder's records into one entry for each process and card. */
#include "shim/base/clock.h"
#include "shim/neighbours/neighbours.h"
#include "shim/neighbours/self.h"

#include <stdio.h>
#include <string.h>

struct listing {
  struct neighbour *entries;
  size_t count;
  size_t capacity;
};

static struct neighbour *entry_for(struct listing *listing, const struct record_key *key,
                                   const struct record *record) {
  struct neighbour *entry = listing->entries;
  for (; entry < listing->entries + listing->count; entry++)
    if (entry->process == key->process && !memcmp(entry->card.uuid, key->uuid, sizeof key->uuid))
      return entry;
  if (listing->count == listing->capacity) return NULL;
  listing->count++;
  *entry = (struct neighbour){
      .process = key->process,
      .pid = record->pid,
      .card = {.ordinal = record->ordinal, .total = record->total, .limit = record->limit},
      .counters = record->counters};
  memcpy(entry->command, record->command, sizeof entry->command);
  memcpy(entry->card.name, record->card_name, sizeof entry->card.name);
  memcpy(entry->card.uuid, key->uuid, sizeof entry->card.uuid);
  return entry;
}

static void add(void *listing, const struct record_key *key, const struct record *record) {
  struct neighbour *entry = entry_for(listing, key, record);
  if (!entry) return;
  if (key->kind == RECORD_USE) {
    entry->counters = record->counters;
    entry->presence = record->presence;
    entry->listens = record->presence.activity != ACTIVITY_UNKNOWN && record_is_fresh(record);
    return;
  }
  uint64_t now = clock_now();
  entry->wanted += record->wanted;
  if (record->joined_at < now && now - record->joined_at > entry->waiting_ns)
    entry->waiting_ns = now - record->joined_at;
}

uint64_t neighbour_idle_ns(const struct neighbour *neighbour) {
  const struct presence *presence = &neighbour->presence;
  return presence->activity >= ACTIVITY_IDLE ? minus(clock_now(), presence->busy_at) : 0;
}

size_t neighbours_list(const struct card *card, struct neighbour *list, size_t capacity,
                       struct neighbours_problem *problem) {
  SCOPED_LOCK(&neighbours_lock);
  struct listing listing = {.entries = list, .capacity = capacity};
  struct scan scan = {.uuid = card ? card->uuid : NULL,
                      .kinds = RECORD_BIT(RECORD_USE) | RECORD_BIT(RECORD_WAIT),
                      .visit = add,
                      .context = &listing};
  const char *cause = scan_others(&scan);
  if (!cause && scan.damaged) cause = "it holds damaged records";
  if (problem) *problem->text = '\0';
  if (problem && cause)
    (void)snprintf(problem->text, sizeof problem->text, "\"%.400s\": %s", shared_folder()->path,
                   cause);
  return listing.count;
}
