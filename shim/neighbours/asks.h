/* One process asks another to give up memory on a card. An ask is a record: the asker writes it,
 * and wakes the addressee by ringing its bell (folder.h). The addressee publishes what it holds
 * afterwards, and then answers by removing the record.
 *
 * The rules of neighbours.h hold here too, except that neighbours_listen and neighbours_offer can
 * wait. */
#pragma once

#include "shim/neighbours/folder.h"
#include "shim/neighbours/neighbours.h"

/* How often the asker should call ask_poll. */
#define ASK_INTERVAL (MILLISECOND / 2)
#define EVERYTHING RECORD_BYTES_MAX

/* The asker's side */

/* All zero is no ask. */
struct ask {
  struct record_key key;
  struct record_file file;
  uint64_t addressee;
  uint64_t held, held_at; /* the fewest bytes that the addressee was seen to hold, and since when */
  uint64_t rung_at;
};

/* If `bytes` is 0, the addressee gives up nothing, and only measures its caches for its offer. A
 * busy addressee normally refuses at once; with `is_patient` it waits to become idle, and refuses
 * only if it stays active. False if the shared folder is unusable. */
bool ask_send(struct ask *ask, const struct neighbour *addressee, uint64_t bytes, bool is_patient);

enum ask_state {
  ASK_OPEN,
  ASK_ANSWERED,
  ASK_UNHEARD /* the addressee is gone, stopped or stuck */
};

/* Any result but ASK_OPEN ends the ask, and zeroes `*ask`. */
enum ask_state ask_poll(struct ask *ask);
void ask_withdraw(struct ask *ask);

/* A sequence of asks for one need, to one neighbour at a time. Idle processes without --fit, which
 * offer only caches, come first. Within each group, the one that has been idle longest is first. */
struct appeal {
  bool takes_caches; /* also ask processes without --fit, which give up only their caches */
  bool needs_all;    /* ask nobody if all offers together are less than the lack */
  bool is_patient;   /* after the idle processes, also ask the busy ones that run under --fit */
  /* Private, and zero at first */
  struct ask ask;
  uint64_t offered;
  uint64_t last_busy; /* the identity of the busy process that was asked last */
  bool is_over;
};

static inline bool appeal_is_open(const struct appeal *appeal) { return appeal->ask.addressee; }

/* Sends an ask to the next neighbour, and returns whether an ask is now open. `wanted` is the bytes
 * that must be free on the card, and `lack` how many of them are not. Before it sends, it claims
 * `wanted` through `place`: see neighbours_claim. */
bool appeal_begin(struct appeal *appeal, const struct card *card, struct waiter *place,
                  uint64_t wanted, uint64_t lack);
/* Polls the ask that appeal_begin sent. True while it is open. */
bool appeal_poll(struct appeal *appeal);
/* The bytes that the appeal is likely to free, or 0 if no ask is open. */
uint64_t appeal_expects(const struct appeal *appeal, const struct card *card, uint64_t lack);

/* The bytes that the card's idle processes would give up. Any whose offer is still a guess is first
 * asked to measure its caches, and this call waits for the answer. */
uint64_t neighbours_offer(const struct card *card);

/* The addressee's side, for one thread only */

/* An ask, as its addressee sees it. */
struct order {
  struct record_key key; /* of the ask's record; `key.process` is 0 if nobody has asked */
  uint64_t bytes;
  bool is_patient;
};

/* The oldest ask for this card that is addressed to this process. */
struct order neighbours_next_order(const struct card *card);
void neighbours_answer(const struct order *order);

/* Sleeps for up to `ns`. True if another process rang the bell and so ended the sleep early. */
bool neighbours_listen(uint64_t ns);
