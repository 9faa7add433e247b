/* What this process holds of one card and of the host, against its limits. Thread-safe.
 *
 * Memory is charged before the driver is asked for it, so that two threads cannot both pass the
 * limit. The charge is then confirmed, or refunded if the driver refused. Only the page of a small
 * block is charged afterwards. The cache, the arena and the ledger all charge this one budget,
 * which keeps only sums of bytes. */
#pragma once

#include "pool/pool.h"

struct budget {
  const struct backend *backend;
  void *device;
  struct pool_settings settings;

  _Atomic bool unmaps; /* `settings.unmaps` under `fits`; cleared once pages must stay mapped */
  gauge held, peak_held;
  gauge forwarded; /* freed by the driver in stream order, behind fences that have not retired */
  gauge spilled, peak_spilled; /* bytes of the pages whose contents are on the host */
  gauge off_card;              /* bytes of all pages with no frame on the card, empty ones too */
  gauge host_held, peak_host;  /* the host's frames and buffers, in use or not */
  /* The most that may spill: `settings.spill` or, if that is 0, the size of the latest cover. */
  gauge spill_ceiling;
  gauge taken, returned; /* bytes got from the card and given back to it, since the start */
  gauge room; /* the card's free bytes at the last sample, adjusted for what we took and returned */
  gauge unsampled;       /* bytes taken since that sample */
  gauge serials;         /* the last serial that was given to a block or a stand-in */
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

/* A block gets its serial when it is first described, which keeps this off the allocation path. */
static inline uint64_t budget_new_serial(struct budget *budget) {
  return atomic_fetch_add(&budget->serials, 1) + 1;
}

/* The headroom: bytes that a request must leave free on the card while spilling is allowed. It is
 * smaller under `fits`, where pages can leave to make room, and 0 for the last attempt. */
static inline uint64_t budget_headroom(const struct budget *budget, enum effort effort) {
  return budget->settings.spill && effort != EFFORT_LAST
             ? lesser(budget->settings.fits ? 32 * MIB : 128 * MIB, budget->settings.total / 64)
             : 0;
}

/* Bytes that a request which spills leaves free on the card, for calls that cannot spill, such as
 * launches and a library's start. */
static inline uint64_t budget_spill_headroom(const struct budget *budget) {
  return budget->settings.fits ? budget_headroom(budget, EFFORT_PLAIN)
                               : lesser(512 * MIB, budget->settings.total / 32);
}

/* Samples the card's free bytes from the driver. If that fails, estimates them from `held`. */
uint64_t budget_card_room(struct budget *budget);
/* Takes a sample, and returns the bytes that the card and the limit allow with `headroom` bytes of
 * the card left free. Once anything has spilled, some headroom is left under the limit too, except
 * under `fits`. */
uint64_t budget_room(struct budget *budget, uint64_t headroom);
/* As budget_room, but from the last sample, and with the headroom that the pager's new frames must
 * leave. */
uint64_t budget_sampled_room(const struct budget *budget);
/* How many bytes a request that spills may still put on the card. */
uint64_t budget_room_when_spilling(struct budget *budget);
/* How many more bytes of pages may have no room on the card, by the spill budget and the host. */
uint64_t budget_spill_room(struct budget *budget);

/* The card's free bytes at the last sample, capped by the limit less `held`. Leaves no headroom. */
static inline uint64_t budget_last_room(const struct budget *budget) {
  return lesser(gauge_read(&budget->room),
                minus(budget->settings.limit, gauge_read(&budget->held)));
}

/* Whether under 2% of the card is free, by the last sample. Makes no driver call. */
static inline bool budget_is_crowded(const struct budget *budget) {
  return gauge_read(&budget->room) < budget->settings.total / 50;
}

/* Adds to `held`. False if that would pass the limit, or leave less than a non-zero `headroom` free
 * on the card. */
bool budget_charge(struct budget *budget, uint64_t bytes, uint64_t headroom);
/* Charges past the limit, for a page that the driver has already given and not yet taken back. */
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

/* Call after a refund of bytes that had been confirmed: the card has got them back, so they count
 * in `returned` and `room`. */
void budget_note_return(struct budget *budget, uint64_t bytes);

static inline void budget_return(struct budget *budget, uint64_t bytes) {
  budget_refund(budget, bytes);
  budget_note_return(budget, bytes);
}

/* Tells the backend of a block that has ended other than by pool_free. */
static inline void budget_note_end(const struct budget *budget, uint64_t address, uint64_t bytes,
                                   uint8_t tag) {
  budget->backend->block_ended(
      budget->device, &(struct block_info){.address = address, .bytes = bytes, .tag = tag});
}
