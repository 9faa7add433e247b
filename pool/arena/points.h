/* A set of fences of several lanes, with the latest of each: a vector clock. All zero is empty, and
 * `list` is the owner's to free. Not locked. */
#pragma once

#include "pool/arena/ranges.h"
#include "pool/base/array.h"

struct point {
  struct backlog *backlog;
  uint64_t seqno;
};

struct points {
  struct point *list;
  size_t count, capacity;
};

/* The seqno that the set has for a lane, or 0. */
static inline uint64_t points_seqno(const struct points *points, const struct backlog *backlog) {
  for (size_t i = 0; i < points->count; i++)
    if (points->list[i].backlog == backlog) return points->list[i].seqno;
  return 0;
}

/* Also drops those that have retired. False if the host has no memory. */
static inline bool points_add(struct points *points, struct point point) {
  for (size_t i = points->count; i-- > 0;) {
    struct point old = points->list[i];
    if (old.backlog == point.backlog) point.seqno = greater(point.seqno, old.seqno);
    if (old.backlog == point.backlog || fences_have_retired(&old.backlog->fences, old.seqno))
      points->list[i] = points->list[--points->count];
  }
  if (!array_reserve(&points->list, points->count, &points->capacity, sizeof point)) return false;
  points->list[points->count++] = point;
  return true;
}
