/* Paging: the pool keeps on the card the pages that calls are about to use, and the others on the
 * host. docs/paging.md has the rules.
 *
 *   status = pool_begin_work(pool, &work, &reach);   all that the call can reach is mapped
 *   the driver's call, if that succeeded
 *   pool_end_work(pool, &reach);                     and stays mapped until the call has retired
 *
 * Every call is thread-safe. Those that can wait say so; hold no lock for them. */
#pragma once

#include "pool/pool.h"

/* Eight bytes that a call was given, which may be an address. */
struct word {
  uint64_t address;
  uint64_t bytes;  /* how many the call uses from `address` on; 0 for all of the tensor or block */
  uint32_t offset; /* of the word in the call's arguments; tells a kernel's operands apart */
  uint16_t passes; /* how often the call may read the operand: 1, TILED_PASSES, or a graph's sum */
  bool is_stored;  /* the call leaves the word where later kernels can load it */
};

/* A kernel that keeps tiles in shared memory reads its operands about this often. */
enum { TILED_PASSES = 8 };

enum work_kind {
  WORK_KERNEL,
  WORK_COPY,  /* or any other queued work that is no kernel and no graph */
  WORK_GRAPH, /* a launch, with the words of all its nodes */
  WORK_QUERY, /* queues nothing, but the driver must find the words' addresses mapped */
  /* A call that becomes a graph's node. Nothing is mapped for it, but its operands' pages never
   * count as empty again, and a launch of the graph reaches those operands. */
  WORK_CAPTURE,
};

/* The stream that work is queued on. */
struct work_stream {
  uint64_t id; /* not 0, and no other stream ever has it */
  struct queue queue;
  bool is_eager; /* seal after each call: no other thread can, or the stream can end unseen */
};

struct work {
  enum work_kind kind;
  const struct word *words;
  size_t count;
  uint64_t code;             /* identifies the kernel, the graph or the copying function */
  uint64_t threads;          /* of a kernel */
  struct work_stream stream; /* unless it is a query or a capture */
  /* Where the call writes the words that have `is_stored`. If this span is empty, or no search
   * covers it, what those words point to has escaped for as long as it lives. */
  struct span store;
};

/* The regions and pages that one call can reach. Private to the pool; it is here so that it can lie
 * on the caller's stack. */
struct reach {
  struct operand *operands;
  struct hold *holds;
  size_t operand_count, operand_capacity, hold_count, hold_capacity;
  struct track *track;
  struct timing *timing;
  enum work_kind kind;
  bool is_in_pause;
};

/* Whether calls must be reported with pool_begin_work. Once true, it stays so. Takes no lock. */
bool pool_follows_work(const struct pool *pool);
/* Whether the address lies in one of the pool's pages, mapped or away. Takes no lock, and a few
 * ns. */
bool pool_has_page_at(const struct pool *pool, uint64_t address);
/* As pool_has_page_at, but also true in a block of the driver's that the pager follows, and for any
 * address near a block, host memory included. */
bool pool_may_page(const struct pool *pool, uint64_t address);

/* Report every call that queues work, even one with no word. Can wait, and can pause the device
 * unless the thread is inside the gate. After a failure, make neither the driver's call nor
 * pool_end_work; the backend's paging_failed has been told of the cause. */
int pool_begin_work(struct pool *pool, const struct work *work, struct reach *reach);
/* On the same thread, whether or not the driver took the call. */
void pool_end_work(struct pool *pool, struct reach *reach);

/* Waits for the work that has been queued so far. STATUS_BUSY at the deadline. A pool that has not
 * followed work from its start declines. */
int pool_await_work(struct pool *pool, uint64_t deadline);

/* Records the fence behind the stream's work. Call it before the stream is destroyed, is captured,
 * or waits for something outside it. With `ends`, the id is never used again. */
void pool_seal_work(struct pool *pool, uint64_t stream_id, bool ends);

/* For a blind spot, where work may use pages unseen: maps every page, and lets none go away again.
 * Can wait. */
int pool_keep_mapped(struct pool *pool);
/* Whether any page that the program has been given is unmapped. Takes no lock. */
bool pool_has_pages_away(const struct pool *pool);

/* Sends pages to the host until the card has `room` free bytes. False if the card gained nothing.
 * Can wait, and can pause the device unless the thread is inside the gate. */
bool pool_evict(struct pool *pool, uint64_t room);

/* The effort for a request's first attempt: EFFORT_SPILL under `fits` while some pages have no room
 * on the card, and otherwise EFFORT_PLAIN. Where pages stay mapped, the ladder must also have
 * spilled within the last second. */
enum effort pool_first_effort(const struct pool *pool);

/* The mover's thread loops on pool_rest_mover(pool, pool_move(pool)). */

/* Does what can be done without waiting. Returns the ns until the next call is due, or UINT64_MAX
 * if only other threads can give the mover work. */
uint64_t pool_move(struct pool *pool);
/* Sleeps for `ns`, or until the mover has new work. */
void pool_rest_mover(struct pool *pool, uint64_t ns);

/* Around a call that may destroy a context. Suspending waits for the mover's copies and kernels,
 * and the mover queues no more until it is resumed. */
void pool_suspend_mover(struct pool *pool);
void pool_resume_mover(struct pool *pool);
