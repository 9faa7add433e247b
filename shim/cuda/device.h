/* The cards that the process has used. A record is made at the first use and never freed. */
#pragma once

#include "pool/pool.h"
#include "shim/cuda/cards.h"
#include "shim/driver/driver.h"

struct memory_pool;

struct device {
  struct pool pool;
  struct card card;
  struct device *next;
  bool caches;                              /* cuMemAlloc goes through the block cache */
  bool has_arena;                           /* stream-ordered blocks can come from the arena */
  bool can_spill;                           /* the arena could take host pages */
  struct memory_pool *_Atomic current_pool; /* null if the driver's is not one that we know */
  _Atomic uint64_t peers;                   /* a bit for each device that may use the arena */
  _Atomic bool shed_owed; /* a wait has ended just before some of the fences did */
  gauge rescues, failures, waited_ns;
};

extern struct device *_Atomic device_list;

/* The source of our blocks' buffer ids. It starts far above the driver's. */
extern _Atomic uint64_t block_serials;

/* The first of a list that only grows at its front, so it can be walked without a lock. */
static inline struct device *devices(void) {
  return atomic_load_explicit(&device_list, memory_order_acquire);
}

/* Null if the process has not used it. */
struct device *device_find(CUdevice ordinal);
/* Null if the driver does not know it, or the host has no memory. */
struct device *device_get(CUdevice ordinal);

static inline struct device *device_of_arena_address(uint64_t address) {
  struct device *device = devices();
  while (device && !arena_contains(&device->pool.arena, address)) device = device->next;
  return device;
}

/* Whether the program has been seen with a stream that synchronises with the legacy one. */
extern atomic_bool has_blocking_streams;

static inline void note_blocking_stream(void) {
  if (!atomic_load_explicit(&has_blocking_streams, memory_order_relaxed))
    has_blocking_streams = true;
}

/* Call before queueing work that may never end, so that no fence of an earlier free falls behind
 * it. The null stream is the legacy one. */
static inline void devices_seal(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) note_blocking_stream();
  for (struct device *device = devices(); device; device = device->next)
    if (atomic_load(&device->pool.arena.unsealed))
      arena_seal(&device->pool.arena, stream ? stream : CU_STREAM_LEGACY);
}

/* The same, for work that holds up every stream. */
void devices_seal_all(void);

/* GPUSHIM_LIMIT on a card of this size, or UINT64_MAX. */
uint64_t device_limit(uint64_t total);

/* Lets another device use the arena's blocks. That is never taken back. */
CUresult device_add_peer(struct device *device, CUdevice peer);

struct counters device_counters(struct device *device);
/* Shows them to neighbours, the summary and the trace. */
void device_publish(struct device *device);

/* In the child: forgets every device. True if the parent had one, or was just making one. */
bool devices_after_fork(void);
