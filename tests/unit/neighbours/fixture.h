/* A fake card that forked processes share, and a folder of the test's own for their records. */
#pragma once

#include "shim/base/clock.h"
#include "shim/neighbours/neighbours.h"

#include <stdatomic.h>
#include <sys/types.h>

#define PERCENT (80 * GIB / 100)
#define MS (CLOCK_SECOND / 1000)

/* Far longer than anything should take, even on a loaded machine. */
#define DEADLINE (20 * CLOCK_SECOND)

/* Waits for a condition or the deadline; the caller checks which. */
#define AWAIT(condition)                                                                           \
  for (uint64_t until = clock_now() + DEADLINE; !(condition) && clock_now() < until;)              \
  clock_sleep(MS)

enum outcome { SERVED, YIELDED, TIMED_OUT };

struct shared {
  _Atomic uint64_t used;
  atomic_int arrived;
  atomic_int served;
  atomic_int ranks[8];
};

extern const struct card card;
extern struct shared *shared;
extern char base[]; /* holds the records' folder, which is options.dir, and the log */

void fixture_start(void);
void fixture_stop(void);

bool card_take(uint64_t bytes);
void card_give(uint64_t bytes);
uint64_t card_free(void);

/* Allocates as the ladder does: as a waiter if there is a queue or no room. */
enum outcome allocate(uint64_t bytes, uint64_t holds);

/* Runs `body` in a child that dies with the test. */
pid_t spawn(int (*body)(int), int argument);
int exit_status(pid_t pid);
void kill_and_reap(pid_t pid);

/* Other processes that are waiting. */
size_t count_waiters(void);
size_t count_files(void);

/* Everything logged so far, by every process. */
const char *logged(void);
size_t count_logged_lines(void);

/* A path below `base`, valid until the next call but one. */
const char *path_of(const char *name);
void write_file(const char *path, const void *bytes, size_t size);
