/* What this process holds of one card and of the host, against its limits. Thread-safe.
 *
 * Memory is charged before it is asked for, so that two threads cannot both pass the limit. The
 * charge is then confirmed, or refunded if the driver refused. The cache, the arena and the ledger
 * all charge this one budget, which knows sums and no blocks. */
#pragma once

#include "pool/pool.h"

struct budget {
  const struct backend *backend;
  void *device;
  struct pool_settings settings;

  _Atomic bool unmaps; /* the setting, until pages must stay mapped */
  gauge held, peak_held;
  gauge forwarded;             /* freed through the driver in stream order, and still on the card */
  gauge spilled, peak_spilled; /* bytes of the pages whose contents are on the host */
  gauge off_card;              /* and of all that have no frame on the card, empty ones too */
  gauge host_held, peak_host;  /* frames and buffers, in use or not */
  gauge spill_ceiling;   /* the setting, or what the last call to reach that step was allowed */
  gauge taken, returned; /* since the start */
  gauge room;            /* the card's free bytes when last asked, less what was taken since */
  gauge unsampled;       /* bytes taken since then */
  gauge serials;         /* the last one that a block got */
  _Atomic uint32_t time; /* ms, moved on by each tick: a clock that costs nothing to read */
};

void budget_init(struct budget *budget, const struct backend *backend, void *device,
                 struct pool_settings settings);

/* The backend's clock, in ns. */
static inline uint64_t budget_now(const struct budget *budget) {
  return budget->backend->now(budget->device);
}

static inline uint32_t budget_time(const struct budget *budget) {
  return atomic_load_explicit(&budget->time, memory_order_relaxed);
}

static inline uint64_t budget_capacity(const struct budget *budget) {
  return lesser(budget->settings.total, budget->settings.limit);
}

/* A block draws its serial at the first query, so allocating pays nothing. */
static inline uint64_t budget_new_serial(struct budget *budget) {
  return atomic_fetch_add(&budget->serials, 1) + 1;
}

/* What a request that could spill must leave free on the card. Less will do where pages make way.
 */
static inline uint64_t budget_headroom(const struct budget *budget, enum effort effort) {
  return budget->settings.spill && effort != EFFORT_LAST
             ? lesser(budget->settings.fits ? 32 * MIB : 128 * MIB, budget->settings.total / 64)
             : 0;
}

/* What one that does spill leaves to calls that cannot, such as launches and a library's start. */
static inline uint64_t budget_spill_headroom(const struct budget *budget) {
  return budget->settings.fits ? budget_headroom(budget, EFFORT_PLAIN)
                               : lesser(512 * MIB, budget->settings.total / 32);
}

/* Asks the driver for the card's free bytes. */
uint64_t budget_card_room(struct budget *budget);
/* What the card and the limit allow now, with `headroom` bytes of the card left free. Once
 * anything has spilled, the limit leaves headroom too. */
uint64_t budget_room(struct budget *budget, uint64_t headroom);
/* The same for new pages, by the last sample. */
uint64_t budget_sampled_room(const struct budget *budget);
/* What they allow a request that is about to spill the rest. */
uint64_t budget_room_when_spilling(struct budget *budget);
/* How many more bytes of pages may have no room on the card, by the spill budget and the host. */
uint64_t budget_spill_room(struct budget *budget);

/* As budget_room, but from the last sample. */
static inline uint64_t budget_last_room(const struct budget *budget) {
  return lesser(gauge_read(&budget->room),
                minus(budget->settings.limit, gauge_read(&budget->held)));
}

/* Whether the card was nearly full when last seen. Makes no driver call. */
static inline bool budget_is_crowded(const struct budget *budget) {
  return gauge_read(&budget->room) < budget->settings.total / 50;
}

/* False if the bytes would pass the limit, or leave less than a non-zero `headroom`. */
bool budget_charge(struct budget *budget, uint64_t bytes, uint64_t headroom);
/* For a page that the driver has given beyond the limit, and has not taken back yet. */
static inline void budget_overdraw(struct budget *budget, uint64_t bytes) {
  atomic_fetch_add(&budget->held, bytes);
}
static inline bool budget_is_overdrawn(const struct budget *budget) {
  return gauge_read(&budget->held) > budget->settings.limit;
}
void budget_confirm(struct budget *budget, uint64_t bytes);
void budget_refund(struct budget *budget, uint64_t bytes);

/* False if the host cannot spare the bytes. */
bool budget_charge_host(struct budget *budget, uint64_t bytes);
void budget_refund_host(struct budget *budget, uint64_t bytes);

/* Notes that refunded bytes had been held for good, and are new room for whoever waits. */
void budget_note_return(struct budget *budget, uint64_t bytes);

static inline void budget_return(struct budget *budget, uint64_t bytes) {
  budget_refund(budget, bytes);
  budget_note_return(budget, bytes);
}

static inline void budget_note_end(const struct budget *budget, uint64_t address, uint64_t bytes,
                                   uint8_t tag) {
  budget->backend->block_ended(
      budget->device, &(struct block_info){.address = address, .bytes = bytes, .tag = tag});
}
