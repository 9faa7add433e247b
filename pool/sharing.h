/* Movable memory that another process or device is to use, which therefore must stop moving. It is
 * brought to the card first.
 *
 * Every call is thread-safe. All but the two pool_name_ functions can wait, and can pause the
 * device unless the thread is inside the gate. */
#pragma once

#include "pool/pool.h"

/* Brings the pages that a span touches to the card, if it can, and keeps them where they are then.
 */
void pool_pin(struct pool *pool, struct span span);
/* The same for all of the tensor or block around an address, or else of the stand-ins that lie side
 * by side there. */
void pool_pin_around(struct pool *pool, uint64_t address);

/* Puts a stand-in in one frame of the card for good, and gives the driver's handle. STATUS_FULL if
 * the card has no room for it, and STATUS_BUSY if the device did not pause for the move. */
int pool_export_stand_in(struct pool *pool, uint64_t handle, uint64_t *own);

/* Loans. A page that is lent stays on the card until its last loan ends, and its frame never serves
 * another page. A block that is freed meanwhile, other than in stream order, keeps its place. */

/* A plain block of the arena, or a stand-in, and no later one at its address or with its handle. */
struct memory_name {
  uint64_t key, serial;
};

/* Both decline any other memory. The first takes any address in the block. */
int pool_name_block(struct pool *pool, uint64_t address, struct memory_name *name);
int pool_name_stand_in(struct pool *pool, uint64_t handle, struct memory_name *name);

struct loan;

/* Where the memory lies in its pages, when those are side by side. A stand-in has one page. */
struct loan_extent {
  uint64_t pages, page_bytes, offset, bytes;
};

/* STATUS_INVALID if the memory has ended. Otherwise it fails as pool_export_stand_in does. */
int pool_lend(struct pool *pool, struct memory_name name, struct loan **loan,
              struct loan_extent *extent);
/* Calls `use` on the frame of one of the pages, under a lock, and returns its result. */
int pool_use_lent_frame(struct pool *pool, const struct loan *loan, size_t index,
                        int (*use)(uint64_t handle, uint64_t bytes, void *), void *argument);
void pool_end_loan(struct pool *pool, struct loan *loan);
