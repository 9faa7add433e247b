/* One process asks another to give up memory on a card. An ask is a record: the asker writes it and
 * wakes the other (it rings), and the other answers by removing it, after it has published what it
 * holds then.
 *
 * The rules of neighbours.h hold here too, except that neighbours_listen and neighbours_offer can
 * wait. */
#pragma once

#include "shim/neighbours/folder.h"
#include "shim/neighbours/neighbours.h"

/* How often to look for the answer. */
#define ASK_INTERVAL (MILLISECOND / 2)
#define EVERYTHING RECORD_BYTES_MAX

/* The asker's side */

/* All zero is no ask. */
struct ask {
  struct record_key key;
  struct record_file file;
  uint64_t addressee;
  uint64_t held, held_at; /* the least that it was seen to hold, and since when */
  uint64_t rung_at;
};

/* With no bytes, it only asks for a count of the offer. A patient ask waits for a process that has
 * fallen quiet to become idle. False if the folder is unusable. */
bool ask_send(struct ask *ask, const struct neighbour *addressee, uint64_t bytes, bool is_patient);

enum ask_state { ASK_OPEN, ASK_ANSWERED, ASK_UNHEARD /* it has ended, is stopped or is stuck */ };

/* Unless the ask is still open, this ends it. */
enum ask_state ask_poll(struct ask *ask);
void ask_withdraw(struct ask *ask);

/* Asks of one neighbour after another, for one need: first those with caches, and then the one that
 * has been idle for longest. */
struct appeal {
  bool takes_caches; /* also those of processes that are not under fit */
  bool needs_all;    /* nobody is asked if all of them together have too little */
  bool is_patient;   /* in the end, those that were busy just now are asked too */
  /* Private, and zero at first */
  struct ask ask;
  uint64_t offered;
  uint64_t last_busy; /* the process */
  bool is_over;
};

static inline bool appeal_is_open(const struct appeal *appeal) { return appeal->ask.addressee; }

/* Asks the next one, unless there is none. If it does, `place` claims the `wanted` bytes of the
 * card, of which `lack` are not free yet. */
bool appeal_begin(struct appeal *appeal, const struct card *card, struct waiter *place,
                  uint64_t wanted, uint64_t lack);
/* Whether that ask is still open. */
bool appeal_poll(struct appeal *appeal);
/* What an open one is likely to bring. */
uint64_t appeal_expects(const struct appeal *appeal, const struct card *card, uint64_t lack);

/* What the idle processes on the card would give up. Those that have not counted their caches are
 * asked to, which can take a moment. */
uint64_t neighbours_offer(const struct card *card);

/* The other side, for one thread */

struct order {
  struct record_key key; /* its process is 0 if nobody has asked */
  uint64_t bytes;
  bool is_patient;
};

/* The oldest ask of this process. */
struct order neighbours_next_order(const struct card *card);
void neighbours_answer(const struct order *order);

/* Sleeps for this long. True if another process has rung before that. */
bool neighbours_listen(uint64_t ns);
