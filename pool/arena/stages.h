/* The sizes that the other stages of a pipeline, each on its own stream, are about to ask for
 * again.
 *
 * Say stage A makes a block, and stage B reads and frees it. B can reuse the block long before A is
 * ordered behind that free. If B cut it up for an output of another size, A would find no range of
 * its own size, and the arena would grow with each item. So a request leaves a pending range whole
 * if another lane has asked for that size since the request's lane last asked.
 *
 * Used under the arena's lock. This only steers placement, so a request may drop the lock between
 * stages_begin and stages_end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct lane;

enum { STAGES_MAX = 8 };

/* All zero is empty. */
struct stages {
  struct stage {
    const struct lane *lane;
    uint64_t bytes;
  } recent[STAGES_MAX]; /* a ring of the latest requests */
  unsigned latest;
  /* While the latest request is placed: how many requests before it have their sizes protected. */
  unsigned kept;
};

static inline const struct stage *stages_back(const struct stages *stages, unsigned age) {
  return &stages->recent[(stages->latest - age) % STAGES_MAX];
}

static inline void stages_begin(struct stages *stages, const struct lane *lane, uint64_t bytes,
                                bool keeps) {
  stages->recent[++stages->latest % STAGES_MAX] = (struct stage){lane, bytes};
  stages->kept = 0;
  while (keeps && stages->kept + 1 < STAGES_MAX &&
         stages_back(stages, stages->kept + 1)->lane != lane)
    stages->kept++;
}

static inline void stages_end(struct stages *stages) { stages->kept = 0; }

/* Whether the lane's request should leave a pending range of this length alone. */
static inline bool stages_keep(const struct stages *stages, const struct lane *lane,
                               uint64_t bytes) {
  const struct stage *request = stages_back(stages, 0);
  for (unsigned age = stages->kept; age && request->lane == lane && request->bytes != bytes; age--)
    if (stages_back(stages, age)->bytes == bytes) return true;
  return false;
}
