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
  uint64_t total;         /* the card's bytes */
  uint64_t limit;         /* the most bytes that the pool may hold of the card, or UINT64_MAX */
  uint64_t spill;         /* the most bytes that may be spilled to the host */
  uint64_t idle;          /* ns after which unused memory goes back, or UINT64_MAX for never */
  uint64_t drain_timeout; /* ns */
  uint64_t serial_base;   /* the serials of blocks start above it */
  uint64_t own_access;    /* this device's bit in a struct access */
  uint64_t card_rate;     /* bytes that a kernel can read in a ms */
  bool unmaps;            /* with `fits`: a page that is not needed may go away */
  bool fits;      /* --fit: long plain blocks come from pages too, and paging starts at once */
  bool may_cover; /* without `spill`, host pages may cover a stranded cache: see outer_steps */
};

/* Null if the host has no memory. */
struct pool *pool_create(const struct backend *backend, void *device,
                         struct pool_settings settings);
/* Frees the host's memory only, for the tests' leak checks. */
void pool_destroy(struct pool *pool);
const struct pool_settings *pool_settings(const struct pool *pool);

/* Whether pages may be on the host: `spill` is set, or a stranded cache has been covered. */
bool pool_may_use_host(const struct pool *pool);

/* Blocks */

struct request {
  uint64_t bytes;
  struct lane *lane;           /* set for a stream-ordered block, and null for a plain one */
  struct account *account;     /* likewise */
  struct context_cache *cache; /* for a plain block */
  const void *thread;          /* tells the caller from other running threads */
  enum effort effort;
  uint8_t tag;
  bool may_move;    /* a plain block that may come from pages, if the pool `fits` */
  bool uncacheable; /* a plain block that the driver gets back as soon as it is freed */
  /* Set by the pool if the block is pending memory, is longer than any block freed so far, and
   * would not have fitted the card's room. */
  bool rescued;
};

/* One attempt. STATUS_FULL calls for the ladder, and STATUS_DECLINED for the driver. */
int pool_allocate(struct pool *pool, struct request *request, uint64_t *address);

struct free_request {
  const void *thread;
  /* For an address in the arena: the lane of the stream in whose order it is freed. With null, the
   * program vouches that the block's work is done. */
  struct lane *lane;
  void *stream;  /* outside the arena: if not null, the driver frees it in this stream's order */
  bool postpone; /* with no `stream`: record a fence instead of waiting for the context */
};

/* Declines an address that is not the pool's; STATUS_INVALID if no live block starts there. */
int pool_free(struct pool *pool, const struct free_request *request, uint64_t address,
              struct block_info *info);

/* Describes the live block that includes the address, in constant time. Declines an address that is
 * not the pool's; STATUS_INVALID if no live block includes it. */
int pool_describe(struct pool *pool, uint64_t address, struct block_info *info);

bool pool_in_arena(const struct pool *pool, uint64_t address);
/* Whether the arena has ever been asked for a plain block. */
bool pool_has_plain_in_arena(const struct pool *pool);
/* Sets a flag of the caller's on a block of the arena, which block_info reports as `marked`. */
void pool_mark(struct pool *pool, uint64_t address, bool marked);
/* Something outside the pool may keep a reference to the block that starts here. Its free then goes
 * to the driver or, for a block of the arena, its pages never move again. */
void pool_note_export(struct pool *pool, uint64_t address);
/* Grants access to the arena's mapped pages again, after the backend has gained a peer device. */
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
  uint64_t charged; /* the bytes that count towards the limit */
  void *context;    /* whose destruction frees the allocation, or null */
  uint8_t tag;
  struct context_cache *cache; /* of that context, for a plain block */
  /* Set by the pool for a small block: its bytes on a page of the driver's. That page is charged
   * instead, and `charged` becomes 0. */
  uint32_t on_page;
  struct ending ending;
};

/* Makes the driver's call. On success it sets `key`, and may correct `bytes`. */
typedef int driver_allocator(const void *arguments, struct forwarded *allocation);

/* One attempt. STATUS_FULL also if the limit forbids it. If the host has no memory for a
 * record, the allocation goes uncounted. */
int pool_forward(struct pool *pool, struct forwarded *allocation, driver_allocator *allocate,
                 const void *arguments);

/* Take the record before the driver's free of a block or an array, since the driver may reuse the
 * key at once; null if the pool has none. End it afterwards, which puts it back unless `freed`. */
struct forwarded *pool_take_forwarded(struct pool *pool, enum forwarded_kind kind, uint64_t key);
void pool_end_forwarded(struct pool *pool, struct forwarded *allocation, bool freed);

/* The tensors that a framework cuts from its blocks and pages */

/* False if it overlaps another, is not aligned as blocks are, or the host has no memory. */
bool pool_add_tensor(struct pool *pool, struct span tensor);
void pool_end_tensor(struct pool *pool, uint64_t address);
uint64_t pool_tensor_bytes(const struct pool *pool);
/* `visit` runs under a lock. */
void pool_visit_tensors(struct pool *pool, void (*visit)(struct span, void *), void *argument);
/* Drops all tensors, when the framework's reports have proved wrong. Add none afterwards. */
void pool_forget_tensors(struct pool *pool);

/* Contexts */

/* Null if the host has no memory. The result is never freed, and outlasts pool_close_context. */
struct context_cache *pool_add_context_cache(struct pool *pool, void *context);
/* Other contexts may use the cache's blocks from now on, so each free goes to the driver. */
void context_cache_share(struct context_cache *cache);
/* The event behind every postponed free, or null if all have retired. */
void *context_cache_newest_event(struct context_cache *cache);

/* Around a call that may destroy the context. Takes no lock. */
void context_cache_begin_teardown(struct context_cache *cache);
void context_cache_end_teardown(struct context_cache *cache);
/* Call between those two, on every pool, if the context was destroyed. Its work and its plain
 * blocks have ended with it. */
void pool_close_context(struct pool *pool, const void *context);

/* Streams */

struct lane_traits {
  bool eager;    /* only its own thread can record on the stream, so each free seals at once */
  bool blocking; /* work on other streams can hold this one up */
};

/* Finds the lane of a stream, or makes one. `id` is not 0, and no other stream ever has it. */
int pool_open_lane(struct pool *pool, uint64_t id, struct queue queue, struct lane_traits traits,
                   const void *thread, struct lane **lane);
/* The open lane with this id or, if `id` is 0, one with this stream; or null. */
struct lane *pool_find_lane(struct pool *pool, uint64_t id, const void *stream);
/* The id of the lane's stream, or 0 while the lane is closed. A lane is never freed, and may serve
 * another stream later. */
uint64_t lane_id(const struct lane *lane);
/* Call before the stream is destroyed. If that fails, synchronise the stream and call again with
 * `drained`. */
int lane_close(struct lane *lane, bool drained);
/* Closes the lanes that an ending thread has opened for `stream`, the token that stands for each
 * thread's own stream. */
void pool_close_thread(struct pool *pool, const void *thread, const void *stream);

bool pool_has_unsealed(const struct pool *pool);
/* Seals the lanes whose fences later work on `stream` could hold up; all lanes if it is null. */
void pool_seal(struct pool *pool, const void *stream);
/* Seals one lane, from a call on its stream. */
int lane_seal(struct lane *lane);
/* The lane's stream is about to wait for the host. Other streams take its memory last. */
void lane_note_stall(struct lane *lane);
/* The program has recorded an event on the lane's stream, or made the stream wait for one. This
 * lets the lane reuse memory that its stream is ordered behind. Needed only once
 * pool_uses_arena. */
void lane_note_record(struct lane *lane, const void *event);
void lane_note_wait(struct lane *lane, const void *event);
/* The event is about to be destroyed, and another may get its handle. */
void pool_forget_event(struct pool *pool, const void *event);
bool pool_uses_arena(const struct pool *pool);
/* A forwarded block of this length has been freed through the driver, in the order of the lane's
 * stream. */
void lane_note_forwarded(struct lane *lane, uint64_t bytes);

/* Mempools. They share all of the arena, and each has only its own figures and settings. */

/* The program can reset the two high-water marks separately. */
enum mark { MARK_USED, MARK_RESERVED, MARKS };

/* Null if the host has no memory. The result is never freed. */
struct account *pool_add_account(struct pool *pool, void *owner);
/* The account's live bytes, as requested. Fills in the high-water marks unless `high` is null. */
uint64_t account_used(struct account *account, uint64_t high[MARKS]);
void account_reset_mark(struct account *account, enum mark mark);
/* The mempool's release threshold: the arena keeps this many bytes for the account, used or not. */
void account_set_threshold(struct account *account, uint64_t bytes);
/* Whether a stream may be made to wait for another one's free. */
void account_allow_waits(struct account *account, bool allowed);

/* Figures */

struct totals {
  uint64_t live, pending, idle;
  uint64_t reclaimable;    /* the most room on the card that pending and idle bytes can make */
  uint64_t padding;        /* of `reclaimable`, the gaps in the driver's pages of small blocks */
  uint64_t forwarded;      /* freed through the driver, and not known to have retired */
  uint64_t live_forwarded; /* of `live`, the ledger's allocations and the program's own pages */
  uint64_t held, peak_held, spilled, peak_spilled;
  uint64_t empty; /* bytes of the pages that are neither on the card nor on the host */
  uint64_t allocations, frees;
  uint64_t moved, paused_ns; /* bytes that paging has copied, and its time in pauses */
};

struct totals pool_totals(struct pool *pool);
/* Adds each tag's live bytes to what is there. */
void pool_count_tags(struct pool *pool, uint64_t live[BLOCK_TAGS]);
/* The bytes that a program can get now, beside those that are free on the card. */
struct obtainable {
  uint64_t idle;        /* the whole blocks and pages that wait for no fence */
  uint64_t under_limit; /* what the limit leaves, if `idle` counts as free */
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
/* Gives back the host memory that is kept for later moves: spare frames, unused buffers, and the
 * copies of pages that are on the card. */
void pool_release_host_pages(struct pool *pool);
/* Pauses the device, and gives back the idle parts of pages until the card has `room` free bytes.
 * STATUS_BUSY if the device was still at work at the deadline. Declines if there are no such parts,
 * or if pages can go away. */
int pool_compact(struct pool *pool, uint64_t room, uint64_t deadline);
/* These two give back the arena's idle pages beyond `keep` bytes, or beyond the accounts'
 * thresholds. pool_trim_arena returns the bytes given back. */
uint64_t pool_trim_arena(struct pool *pool, uint64_t keep);
void pool_trim_to_thresholds(struct pool *pool);

/* Whether there may be something to give back once the frees retire. Cheap if there is not.
 * Ask at each wait of the program's: it is also the hint that fences may have retired. */
bool pool_has_surplus(struct pool *pool);
/* Collects, and gives back what is over the allowance. For when the program has waited. */
void pool_shed(struct pool *pool);

/* How often pool_tick should run, in ns, for the setting `idle`. */
uint64_t pool_tick_interval(uint64_t idle);
/* Gives back what has been idle for too long, and on a nearly full card what is over the allowance.
 * It also seals and polls the fences. */
void pool_tick(struct pool *pool);
/* The process is exiting: from now on, only pool_release gives pages back. Takes no lock. */
void pool_stop(struct pool *pool);
