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
  uint64_t bytes;  /* how many the call uses from there; 0 for all of the tensor or block */
  uint32_t offset; /* among the arguments, which tells a kernel's operands apart */
  uint16_t passes; /* how often the call may read the operand: 1, TILED_PASSES, or a graph's sum */
  bool is_stored;  /* the call leaves the word where later kernels can load it */
};

/* A kernel that keeps tiles in shared memory reads its operands about this often. */
enum { TILED_PASSES = 8 };

enum work_kind {
  WORK_KERNEL,
  WORK_COPY,    /* or any other queued work that is no kernel and no graph */
  WORK_GRAPH,   /* a launch, with the words of all its nodes */
  WORK_QUERY,   /* queues nothing, but the driver must find the words' addresses mapped */
  WORK_CAPTURE, /* becomes a graph's node. Nothing is mapped for it, but its operands' pages keep
                   their contents from now on, and belong to the reach of the graph's words */
};

/* The stream that work is queued on. */
struct work_stream {
  uint64_t id; /* not 0, and no other stream ever has it */
  struct queue queue;
  bool is_eager; /* only the calling thread can record on it, or it can end unseen */
};

struct work {
  enum work_kind kind;
  const struct word *words;
  size_t count;
  uint64_t code;             /* tells the kernel, graph or copying function from others */
  uint64_t threads;          /* of a kernel */
  struct work_stream stream; /* unless it is a query or a capture */
  /* Where the stored words go. If no search covers that memory, or it is empty, what they point to
   * has escaped for as long as it lives. */
  struct span store;
};

/* Private to the pool; it is here so that it can lie on the caller's stack. */
struct reach {
  struct operand *operands;
  struct hold *holds;
  size_t operand_count, operand_capacity, hold_count, hold_capacity;
  struct track *track;
  struct timing *timing;
  enum work_kind kind;
  bool is_in_pause;
};

/* Whether the pool needs to hear of work. Once true, it stays so. Takes no lock. */
bool pool_follows_work(const struct pool *pool);
/* Whether a word points to one of its pages. Takes no lock, and a few ns. */
bool pool_has_page_at(const struct pool *pool, uint64_t address);
/* The same, but also true for a block of the driver's, and for any host memory near one. */
bool pool_may_page(const struct pool *pool, uint64_t address);

/* Can wait, and outside the gate can pause. Report every call that queues work, even one with no
 * word. After a failure there is nothing to end, the call must not be made, and the backend has
 * been told of the cause. */
int pool_begin_work(struct pool *pool, const struct work *work, struct reach *reach);
/* On the same thread, whether or not the driver took the call. */
void pool_end_work(struct pool *pool, struct reach *reach);

/* Waits for the work that has been queued so far. STATUS_BUSY at the deadline. A pool that has not
 * followed work from its start declines. */
int pool_await_work(struct pool *pool, uint64_t deadline);

/* Before the calling thread destroys the stream, captures it, or makes it wait for the outside:
 * records the fence behind its work. A stream that `ends` is not named again. */
void pool_seal_work(struct pool *pool, uint64_t stream_id, bool ends);

/* Work may use pages unseen. Every page is mapped when this returns, and none goes away again.
 * Can wait. */
int pool_keep_mapped(struct pool *pool);
/* Whether a page is unmapped that the program has been given. Takes no lock. */
bool pool_has_pages_away(const struct pool *pool);

/* Sends pages to the host until the card has this much room. False if it gained none. Can wait, and
 * outside the gate can pause. */
bool pool_evict(struct pool *pool, uint64_t room);

/* The effort for a request's first attempt: a spill, while some pages have no room on the card. */
enum effort pool_first_effort(const struct pool *pool);

/* The mover's thread repeats the first call, and then the second with its result. */

/* Does what can be done without waiting. Returns the ns until it is worth another look, which may
 * be 0, or UINT64_MAX if only other threads can give it work. */
uint64_t pool_move(struct pool *pool);
/* Returns early if there is new work. */
void pool_rest_mover(struct pool *pool, uint64_t ns);

/* Around a call that may destroy a context. The first waits for the mover's copies and kernels, and
 * until the second it queues no more. */
void pool_suspend_mover(struct pool *pool);
void pool_resume_mover(struct pool *pool);
