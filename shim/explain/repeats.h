/* Decides which failures are explained. Time is passed in, and the caller serialises calls. */
#pragma once

#include "shim/explain/advice.h"

enum { REPEATS_KINDS = 16 };

/* Failures are of one kind if they differ only in their sizes. */
struct failure_kind {
  const char *function;
  int device;
  uint8_t library;
  bool over_limit;
  enum cure cure;
};

enum response {
  RESPONSE_EXPLAIN,
  RESPONSE_MENTION, /* the first repeat since the explanation */
  RESPONSE_COUNT,
};

/* Starts as all zero. */
struct repeats {
  struct repeat {
    struct failure_kind kind;
    uint64_t explained_at;
    uint64_t silence; /* ns until this kind is explained again; 0 for an unused entry */
    bool mentioned;
  } seen[REPEATS_KINDS];
};

/* A new kind is explained at once, unless REPEATS_KINDS others were in the last 30 s. A known kind
 * is explained again after a silence that doubles from 30 s to 32 min. */
enum response repeats_judge(struct repeats *repeats, const struct failure_kind *kind, uint64_t now);
