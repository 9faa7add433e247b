/* The steps of the mover's round. Each needs both of the pages' locks, and drops `lock` for the
 * driver. Those that return a truth value say whether they did anything. */
#pragma once

#include "pool/paging/pager.h"

/* A page that has changed is hashed again on two departures in this many. */
enum { RETEST_INTERVAL = 16 };

/* mover.c */

/* Queues a page's copy, and sets its seqno. */
int mover_copy(struct pager *pager, enum channel channel, struct movable *page, uint64_t to,
               uint64_t from);
/* Calls `end` on each page in that state whose copy is over; on all if it `waits`. */
bool mover_end_copies(struct pager *pager, enum channel channel, enum page_state state, bool waits,
                      void (*end)(struct pager *, struct movable *, int status));
/* Gives the page one unless it has one, and says where its window is. */
int mover_take_host_frame(struct pager *pager, struct movable *page, uint64_t *window);
void mover_drop_host_frame(struct pager *pager, struct movable *page);

/* departures.c */

/* Takes the pages whose uses have retired into the next search. */
bool mover_admit(struct pager *pager);
/* For a page that nothing can reach. False if that failed. */
bool mover_unmap(struct pager *pager, struct movable *page);
bool mover_unmap_cleared(struct pager *pager);
/* Spares the copy of a page that is wanted again, or has lost its data. */
bool mover_turn_back(struct pager *pager);
/* Before a page goes in place: gives back buffers if too much of the host is taken. */
void mover_thin_buffers(struct pager *pager);
bool mover_save(struct pager *pager);
bool mover_end_saves(struct pager *pager, bool waits);

/* arrivals.c */

/* Gives frames back while the card has less room than it owes. */
bool mover_repay(struct pager *pager);
/* The frames that are free or about to be, less what new tensors need until that call. */
int64_t mover_surplus(const struct pager *pager, uint64_t until);
bool mover_load(struct pager *pager);
/* Starts to bring a page that is in place to the card, during a pause. False if there is no frame
 * yet. The page stays mapped until there is, since the search that frees one must read it. */
bool mover_lift(struct pager *pager, struct movable *page);
bool mover_end_loads(struct pager *pager, bool waits);
bool mover_map(struct pager *pager);
