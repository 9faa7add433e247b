/* A random, legal CUDA program, and its own account of what it holds.
 *
 * The model knows nothing of the library's insides. Every block is painted and checked by kernels
 * that carry its serial as their owner, so the simulated driver aborts when memory is reused,
 * unmapped or freed ahead of its fence. The rest is in audit.c. */
#pragma once

#include "tests/support/harness/program.h"
#include "tests/support/staged/host.h"

#define PICK(array) ((array)[below(COUNT(array))])

enum { MOST_DEVICES = 3, BLOCKS = 96 };
enum { PRIMARY, CREATED, GREEN, CONTEXTS };
enum { LEGACY, PER_THREAD, BLOCKING, NON_BLOCKING, NON_BLOCKING_2, STREAMS };
enum { DEFAULT_POOL, PLAIN_POOL, SHAREABLE_POOL, POOLS };

struct context {
  CUcontext handle; /* null while it does not exist */
  void *green;
  struct device *device;
  struct context *root; /* which owns its plain blocks */
  CUstream streams[STREAMS];
  CUevent event;
};

struct place {
  struct context *context;
  size_t stream;
};

struct pool {
  CUmemoryPool handle; /* null while it does not exist */
  uint64_t threshold;
};

struct device {
  CUdevice ordinal;
  bool has_pages;
  struct context contexts[CONTEXTS];
  struct pool pools[POOLS], *current_pool;
  uint64_t allocations, peak_live;
};

struct block {
  CUdeviceptr address; /* 0 in an empty slot */
  uint64_t bytes, serial;
  struct device *device;
  struct context *owner; /* of a plain block; null for a stream-ordered one */
  struct pool *pool;     /* null for a plain block, and once the pool is destroyed */
  bool in_chunks;        /* it may be from one of the driver's pools */
  bool in_green;         /* it was asked for in a green context, where nothing is cached */
  struct place place;    /* all its pending work comes before the end of this stream */
};

extern struct world {
  /* Drawn from the seed */
  uint64_t card, capacity; /* the capacity is the card or the limit */
  uint64_t spill, idle_ms; /* UINT64_MAX ms is never */
  bool pooling, postponing, has_green;
  int fill; /* the byte, or -1 */
  size_t device_count, slots;
  unsigned ordered_percent, large_percent;

  struct device devices[MOST_DEVICES];
  struct block blocks[BLOCKS];
  uint64_t serials, refusals;
  uint64_t digest; /* of every address and code so far */
  bool verbose;
} world;

/* world.c */

/* Sets the options, so it comes before any other use of CUDA in the process. */
void world_open(uint64_t seed);
uint64_t below(uint64_t limit);
bool one_in(uint64_t chances);
void digest(uint64_t value);
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
struct device *pick_device(void);
void retire_work(void);

/* places.c: contexts and streams */

void context_open(struct device *device, size_t kind);
/* Makes the place's context current. */
CUstream enter(struct place place);
/* In `root` or a green context of it; anywhere on the device if that is null. */
struct place pick_place(struct device *device, const struct context *root);
/* Orders the place behind the block's work, and enters it. */
CUstream move_block(struct block *block, struct place to);
void finish_all_work(void);
void synchronize(void);
void replace_stream(void);
void enable_peer(void);
void toggle_context(void);

/* blocks.c */

void allocate_block(void);
void use_block(void);
void free_block(void);
void free_all_blocks(void);
void query_block(void);
void capture(void);

/* pools.c */

struct pool *pick_pool(struct device *device);
void change_pool(void);

/* audit.c */

uint64_t live_bytes(const struct device *device);
void audit_new_block(const struct block *block);
/* After the driver has made a new block for the cache. */
void audit_cache_bound(const struct device *device);
void audit_refusal(const struct device *device, uint64_t bytes);
void audit_accounts(void);
/* Waits out GPUSHIM_IDLE, and requires the unused memory to have gone back. */
void audit_idle_release(void);
/* With no block left. */
void audit_empty_cards(void);
