/* A model of one card behind the pool's backend: finite memory, pages that can be mapped twice,
 * streams whose work retires in any legal order, virtual time, and failures on demand.
 *
 * It shares no logic with the pool. It aborts when two live blocks overlap, and when memory is
 * reused, unmapped or given back ahead of its fence. One thread only. */
#pragma once

#include "pool/backend.h"
#include "pool/units.h"

#include <stddef.h>

enum { STREAMS = 8, CONTEXTS = 2, MODEL_ERROR = 999 };

enum call {
  CALL_BLOCK_CREATE,
  CALL_BLOCK_FREE,
  CALL_BLOCK_RETURN,
  CALL_BLOCKS_SETTLE,
  CALL_CONTEXT_WAIT,
  CALL_RESERVE,
  CALL_PAGE_CREATE,
  CALL_PAGE_RELEASE,
  CALL_MAP,
  CALL_GRANT,
  CALL_UNMAP,
  CALL_PAUSE,
  CALL_COPY,
  CALL_EVENT_CREATE,
  CALL_EVENT_RECORD,
  CALL_EVENT_QUERY,
  CALL_EVENT_AWAIT,
  CALL_ROOM,
  CALL_HOST_ALLOCATION,
  CALLS
};

/* A position in each stream. Every kernel, wait and gate takes one. */
struct clock {
  uint64_t at[STREAMS];
};

/* Holds a stream up at `position`: until `other` is at `needs` or, without one, until unparked. */
struct hurdle {
  uint64_t position, needs;
  struct stream *other;
};

struct context {
  struct model *model;
  uint64_t unsettled;
};

struct stream {
  struct context *context;
  unsigned number;
  uint64_t done;
  bool in_call;        /* another thread is blocked in one, and a record would wait for it */
  struct clock behind; /* what its next work is ordered behind, its own earlier work included */
  struct hurdle *hurdles;
  size_t passed, count, capacity;
};

/* A part of a page that a block has, or had while its fence has not retired. */
struct tenancy {
  uint64_t mapping; /* the address of the page, as the block saw it */
  uint64_t from, to;
  const struct stream *stream; /* null while live */
  uint64_t position;
};

struct model_page {
  uint64_t bytes; /* 0 if the record is unused */
  uint64_t twin;  /* has the same contents, until one of the two is mapped in the arena; or 0 */
  bool on_host;
  unsigned mappings;
  struct tenancy *tenancies;
  size_t count, capacity;
  size_t next_unused;
};

struct model_slot {
  uint64_t start;
  uint32_t page; /* its handle, which is its place plus one; or 0 */
  bool granted;
};

/* A stretch of addresses with one long block in it, or one page of small ones. */
struct model_region {
  struct context *context;
  bool is_shared;
  struct model_block *blocks; /* by offset */
  size_t count, capacity;     /* none if the record is unused */
};

struct model_block {
  uint64_t offset, bytes;
  bool live;
  struct clock fence;
};

struct model {
  uint64_t card, host; /* capacities */
  uint64_t foreign;    /* on the card, and none of the pool's */
  uint64_t held, forwarded, spilled;
  uint64_t time, slept, random;
  uint64_t pace; /* positions that a stream passes in one sleep; 0 for a random number */
  bool parked, paused;
  bool has_refused; /* during this pause; it then refuses no more, or no page could be put back */
  bool no_context_events, no_context_wait;

  uint64_t calls[CALLS], trims, events;
  uint64_t ended;              /* bytes, as told by block_ended */
  uint64_t attempts;           /* all calls that can fail */
  uint64_t fail_from, fail_to; /* those with these numbers do */
  unsigned fail_one_in;        /* and, if not 0, some at random */
  unsigned broken;             /* and these kinds, one bit each */
  uint64_t injected;
  void (*move)(struct model *model); /* one round of the mover, which runs while the pool waits */

  struct context contexts[CONTEXTS];
  struct context own_context; /* of the channels, whose copies are over at once */
  struct stream channel;
  struct stream streams[STREAMS]; /* stream i is in context i % CONTEXTS */

  uint64_t reserved;
  struct model_slot *slots, *window_slots;
  size_t window_slot_count, window_slot_capacity;
  uint64_t windows; /* reservations besides the arena */
  struct model_page *pages;
  size_t page_count, page_capacity, unused_page;
  struct model_region *regions;
  size_t region_count, region_capacity;
  struct model_block *leaving; /* freed in stream order */
  size_t leaving_count, leaving_capacity;
};

extern const struct backend model_backend;

/* model.c */

void model_init(struct model *model, uint64_t card, uint64_t seed);
void model_destroy(struct model *model);
uint64_t model_random(struct model *model, uint64_t below);
/* Spread evenly over the powers of two. */
uint64_t model_random_size(struct model *model, uint64_t least, uint64_t most);
uint64_t model_room(const struct model *model);
/* Counts a call, and says whether it is to fail. */
bool model_refuses(struct model *model, enum call call);
void model_stop_failing(struct model *model);
/* Makes room for one more element. Never fails by injection. */
void *model_extend(void *array, size_t count, size_t *capacity, size_t element_bytes);

_Noreturn void model_fault(const char *rule);
static inline void require(bool holds, const char *rule) {
  if (!holds) model_fault(rule);
}

/* model_work.c */

static inline uint64_t stream_position(const struct stream *stream) {
  return stream->behind.at[stream->number];
}
void stream_launch(struct stream *stream);
/* Queues work that does not end before model_unpark. */
void stream_park(struct stream *stream);
void stream_await(struct stream *stream, const struct clock *clock);
/* Runs up to a position, with whatever that waits for. False if parked work is in the way. */
bool stream_run(struct stream *stream, uint64_t position);
/* The host waits; whoever parked the work lets it go. */
void stream_finish(struct stream *stream);
void model_unpark(struct model *model);
/* Runs all that is not behind parked work. */
void model_run(struct model *model);
struct clock context_clock(const struct context *context);
void context_finish(struct context *context);
bool model_has_retired(const struct model *model, const struct clock *clock);

int model_context_wait(void *context);
int model_event_create(struct queue queue, void **event);
void model_event_destroy(struct queue queue, void *event);
int model_event_record(struct queue queue, void *event);
int model_event_query(struct queue queue, void *event);
int model_event_await(struct queue waiter, struct queue queue, void *event);
void model_sleep(void *device, uint64_t ns);

/* model_pages.c */

#define MODEL_ARENA (UINT64_C(1) << 44)
#define MODEL_WINDOWS (UINT64_C(1) << 45)

/* The program gets, or frees, arena memory in the order of a stream; null if in none. */
void model_occupy(struct model *model, uint64_t address, uint64_t bytes, const struct stream *user);
void model_vacate(struct model *model, uint64_t address, uint64_t bytes, const struct stream *user);
/* Every byte of a live block must still be there. */
void model_expect_block(struct model *model, uint64_t address, uint64_t bytes);
/* Bytes of the pages that have a live block or an unretired fence on them. */
uint64_t model_pinned_pages(struct model *model, bool on_host);
/* The same, of the slots on the card. */
uint64_t model_pinned_slots(struct model *model);

int model_reserve(void *device, uint64_t bytes, uint64_t *base);
void model_unreserve(void *device, uint64_t base, uint64_t bytes);
int model_page_create(void *device, uint64_t bytes, bool on_host, uint32_t traits,
                      uint64_t *handle);
int model_page_release(void *device, uint64_t handle);
int model_map(void *device, uint64_t address, uint64_t bytes, uint64_t handle);
int model_grant(void *device, uint64_t address, uint64_t bytes);
int model_copy(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes);
int model_unmap(void *device, uint64_t address, uint64_t bytes);

/* model_blocks.c */

#define MODEL_BLOCKS (UINT64_C(1) << 46)

struct model_block *model_block(struct model *model, uint64_t address);
/* The program gets, or frees, a whole driver allocation. */
void model_take_block(struct context *context, uint64_t address, uint64_t bytes);
void model_leave_block(struct model *model, uint64_t address);
/* The context is destroyed, and takes its blocks along. */
void model_drop_blocks(struct context *context);
/* Completes the stream-ordered frees that have retired. */
void model_reap(struct model *model);
/* Bytes of the pages with a block that is live or has an unretired fence, forwarded ones aside. */
uint64_t model_pinned_blocks(const struct model *model);

int model_block_create(void *context, uint64_t bytes, uint64_t *address);
int model_block_free(struct queue queue, uint64_t address);
uint64_t model_block_start(void *device, uint64_t address);
int model_block_return(void *context, uint64_t address);
bool model_blocks_settle(void *context);
