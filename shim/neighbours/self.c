#include "shim/neighbours/self.h"

#include "shim/base/clock.h"
#include "shim/neighbours/neighbours.h"
#include "shim/options/options.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

pthread_mutex_t neighbours_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t identity; /* 0 until it is needed */
static uint64_t last_serial;

/* Containers repeat process ids, but not in the same nanosecond. */
uint64_t self_identity(void) {
  if (!identity) identity = (unix_now() ^ (uint64_t)getpid() << 41) | UINT64_C(1) << 63;
  return identity;
}

const struct folder *shared_folder(void) {
  static struct folder folder;
  if (!*folder.path) folder_locate(&folder, options.dir);
  return &folder;
}

const char *scan_others(struct scan *scan) {
  scan->self = self_identity();
  return folder_scan(shared_folder(), scan);
}

void self_describe(enum record_kind kind, const struct card *card, struct record_key *key,
                   struct record *record) {
  *key = (struct record_key){.process = self_identity(), .serial = ++last_serial, .kind = kind};
  *record = (struct record){.pid = getpid()};
  (void)snprintf(record->command, sizeof record->command, "%s", program_invocation_short_name);
  if (!card) return;
  memcpy(key->uuid, card->uuid, sizeof key->uuid);
  memcpy(record->card_name, card->name, strnlen(card->name, sizeof record->card_name - 1));
  record->ordinal = card->ordinal;
  record->total = card->total;
  record->limit = card->limit;
}

void neighbours_after_fork(void) {
  KEEP_ERRNO;
  pthread_mutex_init(&neighbours_lock, NULL);
  identity = 0;
  host_room_after_fork();
  publish_after_fork();
  queue_after_fork();
}
