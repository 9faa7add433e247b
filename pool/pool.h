/* The pool: everything that gpushim keeps for one card. This is the core of its interface; the
 * other headers in this folder have the rest.
 *
 * Memory is handed out again only once its fence has retired, or to a stream that is ordered behind
 * that fence, and is given back only once the fence has retired. Every call is thread-safe. Those
 * that may record a fence can block as the stream's own calls do: hold no lock. */
#pragma once

#include "pool/backend.h"
#include "pool/ladder.h"
#include "pool/units.h"

#include <stddef.h>

struct pool;
struct context_cache; /* one context's part of the block cache */
struct lane;          /* one stream's part of the arena */
struct account;       /* what one of the program's mempools uses of the arena */

struct pool_settings {
  uint64_t total;         /* the card */
  uint64_t limit;         /* or UINT64_MAX */
  uint64_t spill;         /* host bytes */
  uint64_t idle;          /* ns, or UINT64_MAX for never */
  uint64_t drain_timeout; /* ns */
  uint64_t serial_base;   /* the serials of blocks start above it */
  uint64_t own_access;    /* this device's bit in a struct access */
  uint64_t card_rate;     /* bytes that a kernel can read in a ms */
  bool unmaps;            /* with `fits`: a page that is not needed may go away */
  bool fits;              /* all long blocks come from pages, which can move from the start */
  bool may_cover; /* without `spill`, host pages may cover a stranded cache: see outer_steps */
};

/* Null if the host has no memory. */
struct pool *pool_create(const struct backend *backend, void *device,
                         struct pool_settings settings);
/* Frees the host's memory only, for the tests' leak checks. */
void pool_destroy(struct pool *pool);
const struct pool_settings *pool_settings(const struct pool *pool);

/* Whether host memory is allowed, or has ever been. */
bool pool_may_use_host(const struct pool *pool);

/* Blocks */

struct request {
  uint64_t bytes;
  struct lane *lane;           /* with `account`, for a stream-ordered block */
  struct account *account;     /* or else null, and the block is plain */
  struct context_cache *cache; /* for a plain block */
  const void *thread;          /* tells the caller from other running threads */
  enum effort effort;
  uint8_t tag;
  bool may_move;    /* a plain block that may come from pages, if the pool `fits` */
  bool uncacheable; /* a plain block that the driver gets back as soon as it is freed */
  bool rescued; /* set if several queued frees made up the block, and the card had no room for it */
};

/* One attempt. STATUS_FULL calls for the ladder, and STATUS_DECLINED for the driver. */
int pool_allocate(struct pool *pool, struct request *request, uint64_t *address);

struct free_request {
  const void *thread;
  /* For an address in the arena: the stream in whose order it is freed. With none, the program
   * vouches that the block's work is done. */
  struct lane *lane;
  void *stream;  /* for any other: if not null, the driver frees it in this stream's order */
  bool postpone; /* or else, whether to fence it instead of waiting for its context */
};

/* Declines an address that is not the pool's; STATUS_INVALID if no live block starts there. */
int pool_free(struct pool *pool, const struct free_request *request, uint64_t address,
              struct block_info *info);

/* Of the live block that includes the address, in constant time. Fails as pool_free does. */
int pool_describe(struct pool *pool, uint64_t address, struct block_info *info);

bool pool_in_arena(const struct pool *pool, uint64_t address);
/* Whether a plain block has ever been put there. */
bool pool_has_plain_in_arena(const struct pool *pool);
/* Sets `marked` in the description of a block in the arena. */
void pool_mark(struct pool *pool, uint64_t address, bool marked);
/* Someone outside may keep a reference to the block that starts here. It is really freed or, in
 * the arena, its pages never move. */
void pool_note_export(struct pool *pool, uint64_t address);
/* Grants every mapped page again, after the backend has gained a peer. */
int pool_regrant(struct pool *pool);

/* What the driver allocates for the program, which the limit counts too */

enum forwarded_kind { FORWARDED_BLOCK, FORWARDED_ARRAY, FORWARDED_PAGE };

/* Private to the pool: the pager's record of a block that is being freed. */
struct ending {
  struct region *region;
  uint64_t serial;
};

struct forwarded {
  enum forwarded_kind kind;
  uint64_t key; /* a block's address, or else the handle */
  uint64_t bytes;
  uint64_t charged;
  void *context; /* that takes it along when it is destroyed, or null */
  uint8_t tag;
  struct context_cache *cache; /* of that context, for a plain block */
  uint32_t on_page; /* set by the pool: what it takes of a page that is charged in its stead */
  struct ending ending;
};

/* Has the driver allocate. On success it sets the key, and may correct `bytes`. */
typedef int driver_allocator(const void *arguments, struct forwarded *allocation);

/* One attempt. STATUS_FULL also if the limit forbids it. If the host has no memory for a
 * record, the allocation goes uncounted. */
int pool_forward(struct pool *pool, struct forwarded *allocation, driver_allocator *allocate,
                 const void *arguments);

/* Around the driver's free of a block or an array, whose key it may reuse at once. Null if the pool
 * has no such record. */
struct forwarded *pool_take_forwarded(struct pool *pool, enum forwarded_kind kind, uint64_t key);
void pool_end_forwarded(struct pool *pool, struct forwarded *allocation, bool freed);

/* The tensors that a framework cuts from its blocks and pages */

/* False if it overlaps another, is not aligned as blocks are, or the host has no memory. */
bool pool_add_tensor(struct pool *pool, struct span tensor);
void pool_end_tensor(struct pool *pool, uint64_t address);
uint64_t pool_tensor_bytes(const struct pool *pool);
/* `visit` runs under a lock. */
void pool_visit_tensors(struct pool *pool, void (*visit)(struct span, void *), void *argument);
/* The framework's word is not to be trusted after all. Add no more. */
void pool_forget_tensors(struct pool *pool);

/* Contexts */

/* Null if the host has no memory. The result is never freed, and outlasts pool_close_context. */
struct context_cache *pool_add_context_cache(struct pool *pool, void *context);
/* Other contexts may use its blocks from now on, so each one is really freed. */
void context_cache_share(struct context_cache *cache);
/* The event behind every postponed free, or null if all have retired. */
void *context_cache_newest_event(struct context_cache *cache);

/* Around a call that may destroy the context. Takes no lock. */
void context_cache_begin_teardown(struct context_cache *cache);
void context_cache_end_teardown(struct context_cache *cache);
/* In between, on every pool: the context is gone, and its work and its plain blocks with it. */
void pool_close_context(struct pool *pool, const void *context);

/* Streams */

struct lane_traits {
  bool eager;    /* only its own thread can record on the stream, so each free seals at once */
  bool blocking; /* work on other streams can hold this one up */
};

/* Finds the lane of a stream, or makes one. `id` is not 0, and no other stream ever has it. */
int pool_open_lane(struct pool *pool, uint64_t id, struct queue queue, struct lane_traits traits,
                   const void *thread, struct lane **lane);
/* The open lane with this id or, for 0, one with this stream; or null. */
struct lane *pool_find_lane(struct pool *pool, uint64_t id, const void *stream);
/* 0 while it is closed. A lane is never freed, and may serve another stream later. */
uint64_t lane_id(const struct lane *lane);
/* Before the stream is destroyed. After a failure, wait for it and say that it has `drained`. */
int lane_close(struct lane *lane, bool drained);
/* The thread is ending, and with it the streams that have this token in every thread. */
void pool_close_thread(struct pool *pool, const void *thread, const void *stream);

bool pool_has_unsealed(const struct pool *pool);
/* Records the fences that later work on `stream` could hold up; all of them if it is null. */
void pool_seal(struct pool *pool, const void *stream);
/* The same for one lane, from a call on its stream. */
int lane_seal(struct lane *lane);
/* The lane's stream is about to wait for the host. Other streams take its memory last. */
void lane_note_stall(struct lane *lane);
/* The program has recorded an event on the lane's stream, or made the stream wait for one. This
 * lets it reuse memory that it is ordered behind. There is no need before the arena is in use. */
void lane_note_record(struct lane *lane, const void *event);
void lane_note_wait(struct lane *lane, const void *event);
/* The event is about to be destroyed, and another may get its handle. */
void pool_forget_event(struct pool *pool, const void *event);
bool pool_uses_arena(const struct pool *pool);
/* The driver has been told to free bytes of its own in the lane's order. */
void lane_note_forwarded(struct lane *lane, uint64_t bytes);

/* Mempools. They share all of the arena, and each has only its own figures and settings. */

/* The program can reset the two high-water marks separately. */
enum mark { MARK_USED, MARK_RESERVED, MARKS };

/* Null if the host has no memory. The result is never freed. */
struct account *pool_add_account(struct pool *pool, void *owner);
/* Requested bytes. `high` may be null. */
uint64_t account_used(struct account *account, uint64_t high[MARKS]);
void account_reset_mark(struct account *account, enum mark mark);
/* The arena keeps this much for it, used or not. */
void account_set_threshold(struct account *account, uint64_t bytes);
/* Whether a stream may be made to wait for another one's free. */
void account_allow_waits(struct account *account, bool allowed);

/* Figures */

struct totals {
  uint64_t live, pending, idle;
  uint64_t reclaimable;    /* the most room on the card that pending and idle bytes can make */
  uint64_t padding;        /* of that, the gaps in the driver's pages of small blocks */
  uint64_t forwarded;      /* freed through the driver, and not known to have retired */
  uint64_t live_forwarded; /* of live, what the driver allocated */
  uint64_t held, peak_held, spilled, peak_spilled;
  uint64_t empty; /* pages that are neither on the card nor on the host */
  uint64_t allocations, frees;
  uint64_t moved, paused_ns;
};

struct totals pool_totals(struct pool *pool);
/* Adds each tag's live bytes to what is there. */
void pool_count_tags(struct pool *pool, uint64_t live[BLOCK_TAGS]);
/* What a program can get now beside the card's free bytes, and what its limit leaves with that. */
struct obtainable {
  uint64_t idle; /* the whole blocks and pages that wait for no fence */
  uint64_t under_limit;
};

/* As of the last pool_collect. Gives nothing back. */
struct obtainable pool_obtainable(struct pool *pool);
/* Bytes that the card has got back, since the start. */
uint64_t pool_returned(const struct pool *pool);
/* Asks the driver for the card's free bytes. */
uint64_t pool_card_room(struct pool *pool);
/* Whether the card was nearly full when last asked. */
bool pool_is_crowded(const struct pool *pool);

/* What a plain request takes from the card in any case: the driver gives long ones whole pages. */
static inline uint64_t plain_block_bytes(uint64_t bytes) {
  return round_up(bytes, bytes > SLOT_BYTES ? SLOT_BYTES : BLOCK_ALIGNMENT);
}

/* Giving back */

/* Seals what it can, and makes idle what has retired. */
void pool_collect(struct pool *pool);
/* Gives back at least `bytes` of what is idle, if there is that much. Returns how much it was. */
uint64_t pool_release(struct pool *pool, uint64_t bytes);
/* Unpins the host pages that are kept for later moves. */
void pool_release_host_pages(struct pool *pool);
/* Pauses the device, and gives back the idle parts of pages until there is this much room.
 * STATUS_BUSY if the device was still at work at the deadline. */
int pool_compact(struct pool *pool, uint64_t room, uint64_t deadline);
/* Gives back the arena's idle pages beyond `keep` bytes, or beyond the accounts' thresholds. */
uint64_t pool_trim_arena(struct pool *pool, uint64_t keep);
void pool_trim_to_thresholds(struct pool *pool);

/* Whether there may be something to give back once the frees retire. Cheap if there is not.
 * Ask at each wait of the program's: it is also the hint that fences may have retired. */
bool pool_has_surplus(struct pool *pool);
/* Collects, and gives back what is over the allowance. For when the program has waited. */
void pool_shed(struct pool *pool);

/* How often pool_tick should run, in ns. */
uint64_t pool_tick_interval(uint64_t idle);
/* Gives back what has been idle for too long, and all of it if the card is nearly full. */
void pool_tick(struct pool *pool);
/* The process is exiting: from now on, only pool_release gives pages back. Takes no lock. */
void pool_stop(struct pool *pool);
