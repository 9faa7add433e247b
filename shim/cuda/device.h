/* The cards that the process has used. A record is made at the first use and never freed. */
#pragma once

#include "pool/mappings.h"
#include "pool/paging.h"
#include "pool/sharing.h"
#include "pool/traffic.h"
#include "shim/cuda/cards.h"
#include "shim/driver/driver.h"
#include "shim/neighbours/host_room.h"

struct mempool;

struct device {
  struct pool *pool;
  struct card card;
  struct device *next;
  bool caches;                             /* cuMemAlloc goes through the block cache */
  bool has_arena;                          /* stream-ordered blocks can come from the arena */
  bool fits;                               /* GPUSHIM_MODE=fit works here */
  bool lends;                              /* every frame on the card can be exported */
  bool can_spill;                          /* the arena could take host pages */
  struct mempool *_Atomic current_mempool; /* null if the driver's is not one that we know */
  _Atomic uint64_t peers;                  /* a bit for each device that may use the arena */
  _Atomic uint64_t plain_peers;            /* and for each that may use plain blocks */
  _Atomic bool shed_owed;                  /* a wait has ended just before some of the fences did */
  enum host_reserve host_reserve;
  _Atomic enum host_probe { PROBE_NOT_MADE, PROBE_PASSED, PROBE_REFUSED } host_probe;
  uint64_t created_at; /* clock_now */
  atomic_bool has_said_spill, has_said_slow;
  atomic_bool has_searched; /* the program was ready for an error, and got host memory */
  gauge rescues, failures, waited_ns;
};

/* What the layers above hear of. */
struct device_listener {
  void (*created)(const struct device *device); /* before any other thread can use it */
  void (*running)(void); /* after each new device or context, with no lock held */
  void (*block_ended)(const struct device *device, const struct block_info *block);
  void (*moved)(struct device *device, uint64_t start_ns, uint64_t end_ns,
                uint64_t bytes); /* after a pause */
};

/* Set before the library is active. */
extern struct device_listener device_listener;

extern struct device *_Atomic device_list;

/* The first of a list that only grows at its front, so it can be walked without a lock. */
static inline struct device *devices(void) {
  return atomic_load_explicit(&device_list, memory_order_acquire);
}

/* Whether the driver knows it. */
bool device_exists(CUdevice ordinal);
/* Null if the process has not used it. */
struct device *device_find(CUdevice ordinal);
/* Null if the driver does not know it, or the host has no memory. */
struct device *device_get(CUdevice ordinal);
/* The same for a device or one of its locality domains. Null for any other location. */
struct device *device_at(CUmemLocation location);

static inline struct device *device_of_arena_address(uint64_t address) {
  struct device *device = devices();
  while (device && !pool_in_arena(device->pool, address)) device = device->next;
  return device;
}

/* Whether the program has been seen with a stream that synchronises with the legacy one. */
extern atomic_bool has_blocking_streams;

static inline void note_blocking_stream(void) {
  if (!atomic_load_explicit(&has_blocking_streams, memory_order_relaxed))
    has_blocking_streams = true;
}

/* pool_seal, on every device. */
static inline void devices_seal(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) note_blocking_stream();
  for (struct device *device = devices(); device; device = device->next)
    pool_seal(device->pool, stream);
}

/* Whether the driver offers host pages, but makes none. The first call tries to make one. */
bool device_refuses_host_pages(struct device *device);

/* GPUSHIM_LIMIT on a card of this size, or UINT64_MAX. */
uint64_t device_limit(uint64_t total);

/* Lets another device use the arena's blocks. That is never taken back. */
CUresult device_add_peer(struct device *device, CUdevice peer);

/* A plain block has come from the arena, and needs the access that the others have. */
void device_admit_plain_peers(struct device *device);

struct counters device_counters(struct device *device);

/* In the child: forgets every device. True if the parent had one, or was just making one. */
bool devices_after_fork(void);
