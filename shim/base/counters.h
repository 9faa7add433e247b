/* What gpushim counts for each device. The summary, the statistics file, the trace and the shared
 * records take their fields from COUNTERS. gpushim.h includes no header of ours, so it spells out
 * PUBLIC_COUNTERS again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { DEVICES_MAX = 64 };

enum unit { UNIT_BYTES, UNIT_COUNT, UNIT_NS };

#define PUBLIC_COUNTERS(X)                                                                         \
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
  X(paused_ns, UNIT_NS, "time for which the device was paused to move pages")                      \
  X(peak_need, UNIT_BYTES, "the most that was in use at once, on the card and the host")           \
  X(peak_host, UNIT_BYTES, "the most host memory that was taken at once")                          \
  X(stalled_ns, UNIT_NS, "measured time for which the card stood idle for pages")                  \
  X(in_place_ns, UNIT_NS, "derived time that calls spent on pages in host memory")                 \
  X(run_ns, UNIT_NS, "time since the first use of the device")

/* The counters after the public ones are the inputs of cost_advice. pool/traffic.h defines the
 * kinds of data. */
#define COUNTERS(X)                                                                                \
  PUBLIC_COUNTERS(X)                                                                               \
  X(traffic_young, UNIT_BYTES, "crossed the bus, of data that each step makes anew")               \
  X(traffic_unchanged, UNIT_BYTES, "of data that lasts and stays the same")                        \
  X(traffic_changing, UNIT_BYTES, "of data that lasts and changes")                                \
  X(traffic_growing, UNIT_BYTES, "of data that grows from step to step")                           \
  X(batch_need, UNIT_BYTES, "at a step's peak, what a smaller batch would shrink")                 \
  X(other_need, UNIT_BYTES, "the most that was in use besides")                                    \
  X(searches, UNIT_COUNT, "1 if the program was ready for an error, and got host memory")          \
  X(later_ns, UNIT_NS, "time that the job's later steps took")                                     \
  X(later_wait_ns, UNIT_NS, "of that, the card's wait for the bus")

struct counters {
#define X(name, unit, help) uint64_t name;
  COUNTERS(X)
#undef X
};

/* Whether any counter other than `run_ns` has changed. */
static inline bool counters_differ(struct counters before, const struct counters *after) {
  before.run_ns = after->run_ns;
  return memcmp(&before, after, sizeof before) != 0;
}

/* A card as the program sees it. */
struct card {
  int ordinal;
  uint8_t uuid[16];
  char name[96];
  uint64_t total; /* bytes, regardless of `limit` */
  uint64_t limit; /* GPUSHIM_LIMIT in bytes, or 0 for none */
};
