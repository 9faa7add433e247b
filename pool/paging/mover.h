/* The steps of the mover's round. Each needs both of the pages' locks, and drops `lock` for the
 * driver. A bool result says whether the step did anything, unless its comment says otherwise. */
#pragma once

#include "pool/paging/pager.h"

/* A page that keeps changing is hashed on only two departures in this many. */
enum { RETEST_INTERVAL = 16 };

/* mover.c */

/* Queues a page's copy, and sets its seqno. */
int mover_copy(struct pager *pager, enum channel channel, struct movable *page, uint64_t to,
               uint64_t from);
/* Calls `end` on each page in `state` whose copy is over. With `waits`, first waits for all
 * copies. */
bool mover_end_copies(struct pager *pager, enum channel channel, enum page_state state, bool waits,
                      void (*end)(struct pager *, struct movable *, int status));
/* Gives the page a host frame, and sets `*window` to its window, which is opened only for a page
 * with data. Does neither if the page has a host frame already. */
int mover_take_host_frame(struct pager *pager, struct movable *page, uint64_t *window);
void mover_drop_host_frame(struct pager *pager, struct movable *page);

/* departures.c */

/* Moves on the PAGE_GOING pages whose uses have retired: into the next search, to PAGE_CLEARED if
 * empty, or back to PAGE_MAPPED if they should stay after all. */
bool mover_admit(struct pager *pager);
/* Unmaps a page that nothing can reach. False if that failed, and the page is to be mapped
 * again. */
bool mover_unmap(struct pager *pager, struct movable *page);
bool mover_unmap_cleared(struct pager *pager);
/* Skips the copy to the host for unmapped pages that a call wants again, or that have become
 * empty. */
bool mover_turn_back(struct pager *pager);
/* Before a page goes in place: if the pool holds too much host memory, drops the copies of mapped
 * pages and gives back unused buffers. */
void mover_thin_buffers(struct pager *pager);
bool mover_save(struct pager *pager);
bool mover_end_saves(struct pager *pager, bool waits);

/* arrivals.c */

/* Gives spare frames and those of empty pages back to the driver, while pager_room is negative. */
bool mover_repay(struct pager *pager);
/* The bytes of the card that are free or about to be, less what new tensors need up to call
 * `until`. */
int64_t mover_surplus(const struct pager *pager, uint64_t until);
bool mover_load(struct pager *pager);
/* Starts to bring a page that is in place to the card, during a pause. False if there is no frame
 * yet. The page then stays mapped, since the search that frees a frame must read it. */
bool mover_lift(struct pager *pager, struct movable *page);
bool mover_end_loads(struct pager *pager, bool waits);
bool mover_map(struct pager *pager);
