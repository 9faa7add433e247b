/* Frames: the driver's physical memory, on the card or on the host. A page has at most one frame in
 * each of those places, and may have none while it is away. Used under the pages' `map_lock`.
 *
 * Creating a frame costs more than copying into it, so one that a page has left can be kept as a
 * *spare*. */
#pragma once

#include "pool/base/list.h"
#include "pool/base/slab.h"
#include "pool/core/budget.h"

enum place { PLACE_CARD, PLACE_HOST, PLACES };

struct frame {
  struct link member; /* among the spares or the orphans */
  uint64_t handle, bytes;
  uint64_t window;   /* a second address, for copies; or 0 */
  uint32_t traits;   /* as given to the backend's page_create */
  uint32_t freed_at; /* ms, by budget_time: when it became a spare */
  enum place place;
  bool is_open;  /* the device has been granted access to the window */
  bool was_lent; /* another process may still map it, so no other page gets it */
};

struct frames {
  struct budget *budget;
  struct slab records;
  struct link spares[PLACES]; /* oldest first */
  gauge spare_bytes[PLACES];
  struct link orphans; /* frames that the driver refused to unmap or release, to be tried again */
};

void frames_init(struct frames *frames, struct budget *budget);
void frames_destroy(struct frames *frames);

/* Takes the newest spare of this length and, on the card, of these traits; or returns null. */
struct frame *frame_reuse(struct frames *frames, enum place place, uint64_t bytes, uint32_t traits);
/* Takes a spare, or else charges the budget and creates a frame. A new frame on the card must leave
 * `headroom` bytes free there, and the caller confirms its charge. */
int frame_take(struct frames *frames, enum place place, uint64_t bytes, uint32_t traits,
               uint64_t headroom, struct frame **frame);
int frame_open_window(const struct frames *frames, struct frame *frame);

/* Both take a frame that is mapped nowhere but at its window. frame_keep makes it a spare.
 * frame_release refunds its charge, or makes it an orphan, and returns the bytes that the card got
 * back. */
void frame_keep(struct frames *frames, struct frame *frame);
uint64_t frame_release(struct frames *frames, struct frame *frame);

/* Releases spares that are at least `age` ms old, oldest first, until at most `keep` bytes are
 * left. Returns the bytes that the card got back. */
uint64_t frames_release_spares(struct frames *frames, enum place place, uint64_t keep,
                               uint32_t age);
/* Tries again to release each orphan. Returns the bytes that the card got back. */
uint64_t frames_release_orphans(struct frames *frames);
