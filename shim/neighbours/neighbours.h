/* What this user's processes tell each other about a card, through records in GPUSHIM_DIR.
 *
 * There is no daemon and no shared lock, so no call waits for another process. A record counts for
 * as long as its writer holds a file lock on it. When the folder or its records are unusable, a
 * process that waits gets one warning and plain polling; any other process says nothing.
 *
 * Call after options_load. Every call is thread-safe, keeps errno and is no cancellation point.
 * The module's one lock is innermost: nothing but the log is called while it is held. */
#pragma once

#include "pool/pool.h"
#include "shim/base/counters.h"
#include "shim/neighbours/presence.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set by `gpushim run`: the folder in which each process leaves its counters for the summary. */
#define SUMMARY_VARIABLE "_GPUSHIM_SUMMARY"

/* Whether `gpushim run` started the job, and so will print a summary that includes this process. */
bool neighbours_have_summary(void);

/* Call at the first use of CUDA. */
void neighbours_note_cuda(void);

/* Call about ten times a second for each card in use. */
void neighbours_publish(const struct card *card, const struct counters *counters);

/* Stores the presence that the next neighbours_publish writes beside the counters. */
void neighbours_present(const struct card *card, const struct presence *presence);

/* Call at exit, after a last publish. Removes the records; later publishing is ignored. */
void neighbours_finish(void);

/* In the child: forgets the parent's records and waiters, and leaves them in place. */
void neighbours_after_fork(void);

/* Whether another process is waiting for memory on the card. Reads the folder. */
bool neighbours_waiting(const struct card *card);

/* As neighbours_waiting, but the answer may be 2 ms old, so it is cheap enough to call before each
 * driver allocation. If true, a process with GPUSHIM_WAIT joins the queue before it asks the
 * driver. */
bool neighbours_queue_ahead(const struct card *card);

/* The bytes of the card that other processes wait for or have claimed. If this process has a wait
 * or a claim of its own, only earlier ones count. The answer may be 2 ms old. */
uint64_t neighbours_promised(const struct card *card);

/* One thread's place in the queue for a card. */
struct waiter {
  uint64_t wanted; /* bytes that must be free on the card; may be changed between polls */
  uint64_t holds;  /* bytes that the process keeps on the card meanwhile; may be changed too */
  uint64_t serial; /* private */
};

void neighbours_join(struct waiter *waiter, const struct card *card, uint64_t wanted,
                     uint64_t holds);

/* Claims `wanted` bytes, so that other processes' movers make no frames in them. A claim is no
 * place in the queue, and needs a `waiter` that starts as all zero. A waiter that has joined the
 * queue keeps its place. A claim lapses after a second, so repeat the call as often as
 * neighbours_poll. */
void neighbours_claim(struct waiter *waiter, const struct card *card, uint64_t wanted);

/* Call every few ms, with the driver's own count of free bytes. Others pass over a waiter that has
 * not polled for a second, until it polls again. */
enum verdict neighbours_poll(struct waiter *waiter, uint64_t free_bytes);

/* Call after the allocation or after giving up, whatever the last verdict. */
void neighbours_leave(struct waiter *waiter);

/* Another live process on one card. Its strings may hold any bytes, but are null-terminated. */
struct neighbour {
  uint64_t process; /* its identity, which is unique even where pids repeat */
  int pid;          /* in our pid namespace if it is visible there, or else in its own */
  char command[32];
  struct card card; /* with the ordinal that it has in that process */
  struct counters counters;
  struct presence presence;
  bool listens;        /* it can be asked, and is not stopped */
  uint64_t wanted;     /* bytes that its threads are waiting for, or 0 */
  uint64_t waiting_ns; /* how long the earliest of those threads has waited */
};

/* How long ago the neighbour was last busy; 0 unless it is idle or asleep. */
uint64_t neighbour_idle_ns(const struct neighbour *neighbour);

struct neighbours_problem {
  char text[512];
};

/* Fills `list` with up to `capacity` neighbours on `card`, or on all cards for null, in no order,
 * and returns how many. `problem` may be null; it is left empty, or says what could not be read.
 * Logs nothing and creates nothing. */
size_t neighbours_list(const struct card *card, struct neighbour *list, size_t capacity,
                       struct neighbours_problem *problem);
