#include "shim/explain/growth.h"

#include "pool/pool.h"
#include "shim/base/clock.h"

enum { WINDOWS_JUDGED = GROWTH_WINDOWS / 2 };

void growth_sample(struct growth *growth, uint64_t bytes, uint64_t now) {
  uint64_t *floors = growth->floors;
  if (!growth->count) growth->length = CLOCK_SECOND / 4;
  if (growth->count && minus(now, growth->opened) < growth->length) {
    floors[growth->count - 1] = lesser(floors[growth->count - 1], bytes);
    return;
  }
  if (growth->count == GROWTH_WINDOWS) {
    growth->count /= 2;
    growth->length *= 2;
    for (size_t i = 0; i < growth->count; i++) floors[i] = lesser(floors[2 * i], floors[2 * i + 1]);
  }
  floors[growth->count++] = bytes;
  growth->opened = now;
}

/* The last window is still open, and is left out. */
struct rise growth_rise(const struct growth *growth) {
  if (growth->count <= WINDOWS_JUDGED) return (struct rise){0};
  const uint64_t *floors = growth->floors + growth->count - 1 - WINDOWS_JUDGED;
  for (size_t i = 1; i < WINDOWS_JUDGED; i++)
    if (floors[i] <= floors[i - 1]) return (struct rise){0};
  return (struct rise){floors[WINDOWS_JUDGED - 1] - floors[0],
                       (WINDOWS_JUDGED - 1) * growth->length};
}
