/* What gpushim counts for each device. The summary, the statistics file, the trace and the
 * shared records take their fields from this one list. gpushim.h repeats it, as it stands alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { DEVICES_MAX = 64 };

enum unit { UNIT_BYTES, UNIT_COUNT, UNIT_NS };

#define COUNTERS(X)                                                                                \
  X(live, UNIT_BYTES, "in blocks that the program has not freed")                                  \
  X(pending, UNIT_BYTES, "freed, with work still queued that may use them")                        \
  X(idle, UNIT_BYTES, "freed, and kept for reuse")                                                 \
  X(held, UNIT_BYTES, "taken from the card")                                                       \
  X(spilled, UNIT_BYTES, "in host memory")                                                         \
  X(peak_held, UNIT_BYTES, "the most that was held at once")                                       \
  X(peak_spilled, UNIT_BYTES, "the most that was spilled at once")                                 \
  X(allocations, UNIT_COUNT, "blocks handed out")                                                  \
  X(frees, UNIT_COUNT, "blocks taken back")                                                        \
  X(rescues, UNIT_COUNT, "calls that succeeded after the card had no room for them")               \
  X(failures, UNIT_COUNT, "calls that ran out of memory")                                          \
  X(waited_ns, UNIT_NS, "time spent reclaiming memory and waiting for it")                         \
  X(moved, UNIT_BYTES, "copied between the card and the host, both ways")                          \
  X(paused_ns, UNIT_NS, "time for which the device was paused to move pages")

struct counters {
#define X(name, unit, help) uint64_t name;
  COUNTERS(X)
#undef X
};

/* A card as the program sees it. */
struct card {
  int ordinal;
  uint8_t uuid[16];
  char name[96];
  uint64_t total; /* bytes, whatever the limit */
  uint64_t limit; /* bytes, or 0 for none */
};
