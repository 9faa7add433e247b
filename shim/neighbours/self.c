#include "shim/neighbours/self.h"

#include "shim/neighbours/neighbours.h"
#include "shim/options/options.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct self self;
static uint64_t last_serial;
static int holder_errno;
static int holder_cancel_state;

/* Containers repeat process ids, but not in the same nanosecond. */
static uint64_t new_identity(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_REALTIME, &now);
  uint64_t ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
  return (ns ^ (uint64_t)getpid() << 41) | UINT64_C(1) << 63;
}

const struct self *self_lock(void) {
  int saved_errno = errno;
  pthread_mutex_lock(&lock);
  holder_errno = saved_errno;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holder_cancel_state);
  if (!self.process) {
    if (!*self.shared.path) folder_locate(&self.shared, options.dir);
    self.process = new_identity();
  }
  return &self;
}

void self_unlock(void) {
  int saved_errno = holder_errno;
  int cancel_state = holder_cancel_state;
  pthread_mutex_unlock(&lock);
  pthread_setcancelstate(cancel_state, &cancel_state);
  errno = saved_errno;
}

void self_describe(enum record_kind kind, const struct card *card, struct record_key *key,
                   struct record *record) {
  *key = (struct record_key){.process = self.process, .serial = ++last_serial, .kind = kind};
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
  int saved_errno = errno;
  pthread_mutex_init(&lock, NULL);
  self.process = 0;
  publish_after_fork();
  queue_after_fork();
  errno = saved_errno;
}
