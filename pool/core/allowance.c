#include "pool/core/allowance.h"

void allowance_init(struct allowance *allowance, struct budget *budget) {
  *allowance = (struct allowance){.budget = budget,
                                  .base = budget->settings.idle ? budget->settings.total / 20 : 0};
  lock_init(&allowance->lock);
}

static void earn(struct allowance *allowance, uint64_t now) {
  uint64_t taken = gauge_read(&allowance->budget->taken);
  if (minus(now, allowance->given_at) >= allowance->budget->settings.idle)
    gauge_set(&allowance->given, 0);
  uint64_t missed = lesser(gauge_read(&allowance->given), taken - allowance->taken_before);
  allowance->taken_before = taken;
  if (!missed) return;
  gauge_sub(&allowance->given, missed);
  gauge_set(&allowance->earned,
            lesser(gauge_read(&allowance->earned) + missed, allowance->budget->settings.total));
  allowance->period_start = now;
}

uint64_t allowance_bytes(struct allowance *allowance) {
  if (budget_is_crowded(allowance->budget)) return lesser(allowance->base, SLOT_BYTES);
  if (gauge_read(&allowance->given)) {
    lock(&allowance->lock);
    if (gauge_read(&allowance->budget->taken) != allowance->taken_before)
      earn(allowance, budget_now(allowance->budget));
    unlock(&allowance->lock);
  }
  return allowance->base + gauge_read(&allowance->earned);
}

void allowance_note_given(struct allowance *allowance, uint64_t bytes) {
  uint64_t now = budget_now(allowance->budget);
  lock(&allowance->lock);
  earn(allowance, now);
  gauge_add(&allowance->given, bytes);
  allowance->given_at = now;
  unlock(&allowance->lock);
}

void allowance_tick(struct allowance *allowance, uint64_t now) {
  lock(&allowance->lock);
  earn(allowance, now);
  if (minus(now, allowance->period_start) >= allowance->budget->settings.idle) {
    uint64_t peak = atomic_exchange(&allowance->peak_idle, 0);
    uint64_t used = peak > allowance->base ? peak : 0;
    gauge_set(&allowance->earned, lesser(gauge_read(&allowance->earned), used));
    allowance->period_start = now;
  }
  unlock(&allowance->lock);
}
