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
  _Atomic uint64_t peers;                  /* a bit for each other device that may use the arena */
  _Atomic uint64_t plain_peers;            /* and for each with peer access to plain blocks */
  _Atomic bool shed_owed;                  /* the next tick must shed what a synchronise left */
  enum host_reserve host_reserve;
  _Atomic enum host_probe { PROBE_NOT_MADE, PROBE_PASSED, PROBE_REFUSED } host_probe;
  uint64_t created_at; /* clock_now */
  atomic_bool has_said_spill, has_said_slow;
  /* When the job outgrew the card, the program was ready to handle an out-of-memory error, as a
   * search for a batch size is. */
  atomic_bool has_searched;
  gauge rescues, failures, waited_ns;
};

/* Callbacks by which the layers above learn of devices, frees and moves. */
struct device_listener {
  void (*created)(const struct device *device); /* before any other thread can use it */
  void (*running)(void); /* after each new device or context, with no lock held */
  void (*block_ended)(const struct device *device, const struct block_info *block);
  void (*moved)(struct device *device, uint64_t start_ns, uint64_t end_ns,
                uint64_t bytes); /* after a pause; `bytes` moved during it */
};

/* Set before the library is active. */
extern struct device_listener device_listener;

extern struct device *_Atomic device_list;

/* The head of the list of devices. It only grows at its front, so walking it needs no lock. */
static inline struct device *devices(void) {
  return atomic_load_explicit(&device_list, memory_order_acquire);
}

/* Whether the driver has a device with this ordinal. */
bool device_exists(CUdevice ordinal);
/* The device's record, or null if the process has not used the device. */
struct device *device_find(CUdevice ordinal);
/* Finds or makes the record. Null if the driver has no such device, or the host has no memory. */
struct device *device_get(CUdevice ordinal);
/* device_get for a location that is a device or one of its locality domains; otherwise null. */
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

/* Whether the driver claims to support host pages, but fails to create one. The first call tries to
 * create one, and the answer is kept. */
bool device_refuses_host_pages(struct device *device);

/* GPUSHIM_LIMIT in bytes for a card of `total` bytes, or UINT64_MAX if there is no limit. */
uint64_t device_limit(uint64_t total);

/* Grants `peer` access to all of the arena's pages, now and later. The grant is never revoked. */
CUresult device_add_peer(struct device *device, CUdevice peer);

/* Calls device_add_peer for each of `plain_peers`. Needed once the arena holds a plain block, which
 * those devices could reach bare. */
void device_admit_plain_peers(struct device *device);

struct counters device_counters(struct device *device);

/* In a forked child: forgets every device. True if the parent had one, or was just making one. */
bool devices_after_fork(void);
