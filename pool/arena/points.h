/* A vector clock: for each of several lanes, the latest seqno that a stream or an event is ordered
 * behind. All zero is empty, and the owner frees `list`. Not locked. */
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

static inline void points_drop_retired(struct points *points) {
  for (size_t i = points->count; i-- > 0;)
    if (fences_have_retired(&points->list[i].backlog->fences, points->list[i].seqno))
      points->list[i] = points->list[--points->count];
}

/* Adds a point, or raises the seqno of its lane. False if the host has no memory. */
static inline bool points_add(struct points *points, struct point point) {
  for (size_t i = 0; i < points->count; i++) {
    struct point *old = &points->list[i];
    if (old->backlog != point.backlog) continue;
    old->seqno = greater(old->seqno, point.seqno);
    return true;
  }
  if (points->count == points->capacity) points_drop_retired(points);
  if (!array_reserve(&points->list, points->count, &points->capacity, sizeof point)) return false;
  points->list[points->count++] = point;
  return true;
}
