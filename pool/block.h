/* What the pool says about a block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct span {
  uint64_t address, bytes;
};

static inline uint64_t span_end(struct span span) { return span.address + span.bytes; }

/* The shortest span that covers both. An empty span is ignored. */
static inline struct span span_hull(struct span a, struct span b) {
  if (!a.bytes || !b.bytes) return a.bytes ? a : b;
  uint64_t start = a.address < b.address ? a.address : b.address;
  return (struct span){start, (span_end(a) > span_end(b) ? span_end(a) : span_end(b)) - start};
}

/* Each block carries a tag below this, by which the caller can tell who asked for it. */
enum { BLOCK_TAGS = 64 };

struct block_info {
  uint64_t address;
  uint64_t bytes;  /* as requested */
  uint64_t serial; /* unique to this allocation; valid only from pool_describe */
  void *owner;     /* as given to pool_add_account, for a stream-ordered block; or null */
  void *context;   /* of a plain block, or null */
  uint8_t tag;
  bool marked; /* see pool_mark */
};
