/* Other processes on the case's card, which do one step at a time when they are told to. They have
 * the case's environment, and use the store that it does. */
#pragma once

#include "tests/support/harness/program.h"

/* For `.env`. */
#define SHARED_CARD ("SIM_SHARED=" SHARED_LEDGER)
#define SHARED_LEDGER "card"

struct peer {
  pid_t process;
  int socket;
};

/* `setting` is one more NAME=VALUE, or null. */
struct peer peer_start(const char *setting);
#define WITHOUT_GPUSHIM "LD_PRELOAD="

/* Starts an allocation, and does not wait for its answer. */
void peer_ask(struct peer peer, size_t bytes);
bool peer_has_answered(struct peer peer);
CUresult peer_answer(struct peer peer);
/* Both steps, for an allocation that must succeed. */
void peer_take(struct peer peer, size_t bytes);
/* Frees its latest block and synchronises. */
void peer_give(struct peer peer);

/* Orders that peer_ask takes in place of a size. */
#define CHECK_BLOCKS SIZE_MAX /* that each holds what was last written there */
#define CHANGE_BLOCKS (SIZE_MAX - 1)
#define KEEP_CHECKING (SIZE_MAX - 2) /* after the answer, until the next order */
#define PARK_WORK (SIZE_MAX - 3)     /* that never ends */

void peer_end(struct peer peer);
void peer_kill(struct peer peer);
/* Returns once it has stopped. As on a real card, that is never inside the driver's shared lock. */
void peer_stop(struct peer peer);

/* How many processes `gpushim status` shows as waiting. */
size_t waiters(void);
