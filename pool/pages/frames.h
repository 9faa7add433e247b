/* Frames: the driver's physical memory, on the card or on the host. A page is in one frame at a
 * time, and in two while it is copied. Used under the pages' `map_lock`.
 *
 * Making a frame costs more than filling it, so one that a page has left can be kept as a spare. */
#pragma once

#include "pool/base/list.h"
#include "pool/base/slab.h"
#include "pool/core/budget.h"

enum place { PLACE_CARD, PLACE_HOST, PLACES };

struct frame {
  struct link member; /* among the spares or the orphans */
  uint64_t handle, bytes;
  uint64_t window; /* a second address, for copies; or 0 */
  uint32_t traits;
  uint32_t freed_at; /* the budget's time when it became a spare */
  enum place place;
  bool is_open;  /* the window has been granted */
  bool was_lent; /* another process may still map it, so no other page gets it */
};

struct frames {
  struct budget *budget;
  struct slab records;
  struct link spares[PLACES]; /* oldest first */
  gauge spare_bytes[PLACES];
  struct link orphans; /* the driver would not take them back */
};

void frames_init(struct frames *frames, struct budget *budget);
void frames_destroy(struct frames *frames);

/* Null if there is no spare like that. */
struct frame *frame_reuse(struct frames *frames, enum place place, uint64_t bytes, uint32_t traits);
/* A spare, or else a new one. One on the card must leave `headroom` bytes there. */
int frame_take(struct frames *frames, enum place place, uint64_t bytes, uint32_t traits,
               uint64_t headroom, struct frame **frame);
int frame_open_window(const struct frames *frames, struct frame *frame);

/* These two take a frame that is mapped only at its window. The second returns the bytes that the
 * card got back. */
void frame_keep(struct frames *frames, struct frame *frame);
uint64_t frame_release(struct frames *frames, struct frame *frame);

/* Gives back spares that are `age` ms old, down to `keep` bytes; or the orphans. Both return the
 * bytes that the card got back. */
uint64_t frames_release_spares(struct frames *frames, enum place place, uint64_t keep,
                               uint32_t age);
uint64_t frames_release_orphans(struct frames *frames);
