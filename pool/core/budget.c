#include "pool/core/budget.h"

/* A sample of the card's room costs 6 us. One is due after this much was taken, or 1/256 of the
 * room if that is more. */
#define SAMPLE_BYTES (64 * MIB)
/* Enough for the workspaces that libraries such as cuBLAS take at their start. */
#define LIBRARY_BYTES (256 * MIB)

void budget_init(struct budget *budget, const struct backend *backend, void *device,
                 struct pool_settings settings) {
  *budget = (struct budget){.backend = backend,
                            .device = device,
                            .settings = settings,
                            .unmaps = settings.fits && settings.unmaps,
                            .serials = settings.serial_base,
                            .spill_ceiling = settings.spill,
                            .room = settings.total,
                            .unsampled = greater(SAMPLE_BYTES, settings.total),
                            .time = (uint32_t)(backend->now(device) / MILLISECOND)};
}

uint64_t budget_card_room(struct budget *budget) {
  uint64_t room = 0;
  if (!budget->backend->room(budget->device, &room))
    return minus(budget->settings.total, gauge_read(&budget->held));
  gauge_set(&budget->room, room);
  gauge_set(&budget->unsampled, 0);
  return room;
}

/* The part of `headroom` that is left free under the limit too. None under `fits`, where pages
 * leave to make room for every allocation that the limit counts. */
static uint64_t under_limit(const struct budget *budget, uint64_t headroom) {
  uint64_t limit = budget->settings.limit;
  uint64_t most = greater(limit / 32, lesser(LIBRARY_BYTES, limit / 8));
  return budget->settings.fits ? 0 : lesser(headroom, most);
}

/* The most that `held` may reach. Launches and other uncounted calls cannot fail at the limit, so
 * no headroom is left under it until something has spilled. */
static uint64_t ceiling(const struct budget *budget, uint64_t headroom) {
  uint64_t kept = gauge_read(&budget->spilled) ? under_limit(budget, headroom) : 0;
  return minus(budget->settings.limit, gauge_read(&budget->forwarded) + kept);
}

static uint64_t room_from(const struct budget *budget, uint64_t card_room, uint64_t headroom) {
  return lesser(minus(card_room, headroom),
                minus(ceiling(budget, headroom), gauge_read(&budget->held)));
}

uint64_t budget_room(struct budget *budget, uint64_t headroom) {
  return room_from(budget, budget_card_room(budget), headroom);
}

/* Without `fits`, no page makes way for a launch or a module, so more is left to those. */
uint64_t budget_sampled_room(const struct budget *budget) {
  uint64_t headroom = budget_headroom(budget, EFFORT_PLAIN) +
                      (budget->settings.fits ? 0 : budget_spill_headroom(budget) / 2);
  return room_from(budget, gauge_read(&budget->room), headroom);
}

uint64_t budget_room_when_spilling(struct budget *budget) {
  /* What room there is belongs to the pages that are needed next. */
  if (budget->unmaps && gauge_read(&budget->off_card)) return 0;
  uint64_t headroom = budget_spill_headroom(budget);
  return lesser(
      budget_room(budget, headroom),
      minus(ceiling(budget, 0), gauge_read(&budget->held) + under_limit(budget, headroom)));
}

uint64_t budget_spill_room(struct budget *budget) {
  uint64_t off_card = gauge_read(&budget->off_card);
  uint64_t left = minus(gauge_read(&budget->spill_ceiling), off_card);
  if (!left) return 0;
  uint64_t host = plus(budget->backend->host_room(budget->device), gauge_read(&budget->host_held));
  return lesser(left, minus(host, off_card));
}

bool budget_charge_host(struct budget *budget, uint64_t bytes) {
  if (budget->backend->host_room(budget->device) < bytes) return false;
  gauge_raise(&budget->peak_host, atomic_fetch_add(&budget->host_held, bytes) + bytes);
  return true;
}

void budget_refund_host(struct budget *budget, uint64_t bytes) {
  atomic_fetch_sub(&budget->host_held, bytes);
}

bool budget_charge(struct budget *budget, uint64_t bytes, uint64_t headroom) {
  if (headroom && budget_card_room(budget) < plus(bytes, headroom)) return false;
  uint64_t held = gauge_read(&budget->held);
  do {
    if (bytes > minus(ceiling(budget, headroom), held)) return false;
  } while (!atomic_compare_exchange_weak(&budget->held, &held, held + bytes));
  return true;
}

void budget_confirm(struct budget *budget, uint64_t bytes) {
  gauge_raise(&budget->peak_held, lesser(gauge_read(&budget->held), budget->settings.total));
  atomic_fetch_add(&budget->taken, bytes);
  /* An estimate: an update that another thread overwrites is made good by the next sample. */
  uint64_t room = minus(gauge_read(&budget->room), bytes);
  gauge_set(&budget->room, room);
  if (atomic_fetch_add(&budget->unsampled, bytes) + bytes >= greater(SAMPLE_BYTES, room / 256))
    (void)budget_card_room(budget);
}

void budget_refund(struct budget *budget, uint64_t bytes) {
  atomic_fetch_sub(&budget->held, bytes);
}

void budget_note_return(struct budget *budget, uint64_t bytes) {
  atomic_fetch_add(&budget->returned, bytes);
  atomic_fetch_add(&budget->room, bytes);
}
