/* Card usage shared through the SIM_SHARED file. Each process has one record, and holds a lock on
 * it for life, so the record of a dead process counts for nothing. */
#include "tests/support/sim/driver.h"
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { RECORD = MAX_DEVICES * sizeof(uint64_t), GUARD = 0 /* the record that is only a lock */ };

static int file = -1;
static off_t own_record;
static pid_t owner;

static bool control(int command, struct flock *lock) {
  int result = 0;
  do result = fcntl(file, command, lock);
  while (result != 0 && errno == EINTR);
  return result == 0;
}

static bool set_lock(int command, short type, off_t record) {
  return control(command, &(struct flock){.l_type = type, .l_start = record, .l_len = 1});
}

static void put(const void *data, size_t size, off_t position) {
  if (pwrite(file, data, size, position) != (ssize_t)size)
    die("cannot write to SIM_SHARED, errno %d", errno);
}

void ledger_lock(void) {
  if (!config.shared_path) return;
  if (file < 0) file = open(config.shared_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || !set_lock(F_SETLKW, F_WRLCK, GUARD))
    die("cannot lock SIM_SHARED \"%s\", errno %d", config.shared_path, errno);
  if (owner == getpid()) return;
  owner = getpid();
  own_record = RECORD;
  while (!set_lock(F_SETLK, F_WRLCK, own_record)) own_record += RECORD;
  put((const char[RECORD]){0}, RECORD, own_record);
}

void ledger_unlock(void) {
  if (config.shared_path) set_lock(F_SETLK, F_UNLCK, GUARD);
}

uint64_t ledger_used_by_others(int card) {
  if (!config.shared_path) return 0;
  uint64_t total = 0;
  uint64_t used[MAX_DEVICES];
  for (off_t record = RECORD; pread(file, used, RECORD, record) == RECORD; record += RECORD) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = record, .l_len = 1};
    if (used[card] && control(F_GETLK, &lock) && lock.l_type != F_UNLCK) total += used[card];
  }
  return total;
}

void ledger_publish(int card, uint64_t used) {
  if (config.shared_path) put(&used, sizeof used, own_record + card * (off_t)sizeof used);
}
