/* Movable memory that another process or device is to use, which therefore must stop moving. It is
 * brought to the card first.
 *
 * Every call is thread-safe. All but the two pool_name_ functions can wait, and can pause the
 * device unless the thread is inside the gate. */
#pragma once

#include "pool/pool.h"

/* Brings the pages that a span touches to the card, if it can. They never move again, even if they
 * are still on the host. */
void pool_pin(struct pool *pool, struct span span);
/* The same for all of the tensor or block around an address, or else of the stand-ins that lie side
 * by side there. */
void pool_pin_around(struct pool *pool, uint64_t address);

/* Puts a stand-in in one frame of the card for good, and sets `*own` to the driver's handle for
 * that frame. STATUS_FULL if the card has no room, and STATUS_BUSY if the device did not pause for
 * the move. */
int pool_export_stand_in(struct pool *pool, uint64_t handle, uint64_t *own);

/* Loans. A page that is lent stays on the card until its last loan ends, and its frame never serves
 * another page. The free of a lent block is put off until then, unless it is stream-ordered. */

/* Names a plain block of the arena by its address, or a stand-in by its handle. The serial tells it
 * from later ones with the same key. */
struct memory_name {
  uint64_t key, serial;
};

/* Both decline any other memory. pool_name_block takes any address in the block. */
int pool_name_block(struct pool *pool, uint64_t address, struct memory_name *name);
int pool_name_stand_in(struct pool *pool, uint64_t handle, struct memory_name *name);

struct loan;

/* The lent memory is `bytes` at `offset`, once its `pages` are mapped side by side. `page_bytes` is
 * the length of all of them together. A lent stand-in has one page. */
struct loan_extent {
  uint64_t pages, page_bytes, offset, bytes;
};

/* STATUS_INVALID if the memory has been freed. Otherwise it fails as pool_export_stand_in does. */
int pool_lend(struct pool *pool, struct memory_name name, struct loan **loan,
              struct loan_extent *extent);
/* Calls `use` on the frame of the loan's page `index`, under a lock, and returns its result.
 * STATUS_INVALID if that page has ended. */
int pool_use_lent_frame(struct pool *pool, const struct loan *loan, size_t index,
                        int (*use)(uint64_t handle, uint64_t bytes, void *), void *argument);
void pool_end_loan(struct pool *pool, struct loan *loan);
