/* Regions: the tensors and blocks that a call's arguments can point into. A call that points into
 * one is taken to reach all of it.
 *
 * All of it is under the pages' lock. Tensors are recorded in every mode, and the other kinds only
 * once the pager has started. */
#pragma once

#include "pool/paging/movable.h"

enum region_kind {
  REGION_TENSOR, /* lies in one of the others, or on stand-ins */
  REGION_BLOCK,  /* of the arena */
  REGION_FIXED,  /* a block of the driver's, which has no pages but can hold pointers */
  REGION_RUN,    /* stand-ins side by side, of which no tensor is known */
};

struct region {
  struct link member; /* among the live ones, the freed tensors or the lingering ones */
  struct span span;
  uint64_t serial; /* 0 once it has ended, when the record stays readable */
  enum region_kind kind;
  bool is_freed;     /* a tensor whose contents are kept a little longer */
  bool is_freed_now; /* a block that the driver may take back at any moment */
  bool is_cut;       /* a block that has had a tensor, so that only those count */
  bool is_over;      /* it is out of the table, and lingers until its uses have retired */
  bool has_escaped;  /* for as long as it lives */
  void *context;     /* of a plain block */

  uint64_t born, last; /* calls */
  uint64_t born_at_work;
  uint64_t anchored; /* the last call whose anchor it was, or 0 */
  uint64_t mark;     /* of the last resolve that came to it */
  size_t operand;    /* its place among the operands of that one */
  struct uses uses;
  uint32_t holds; /* calls that reach it, and are not queued yet */

  struct link suspect; /* among those that the next search reads */
  bool is_suspect;
  bool is_read_whole;   /* and not only at its head */
  struct span pointers; /* the part of it that may hold some; or none, of length 0 */
};

struct regions {
  struct page_table tensors, blocks; /* only their blocks; each is made when first needed */
  struct slab records;
  struct link live, freed, lingering, suspects;
  uint64_t serials;
  size_t expired; /* how many of the freed ones an allocation has followed */
  size_t freed_count;
  bool has_lost_runs;
  gauge tensor_bytes;
  uint64_t fixed_bytes;
};

struct pager;

void regions_init(struct regions *regions);
void regions_destroy(struct regions *regions);

/* The last tensor, or other region, that has a byte in the span; or null. */
struct region *regions_last_in(const struct regions *regions, bool tensors, struct span span);

// NOLINTBEGIN(bugprone-macro-parentheses): a name
/* From the last to the first. The body must not end the region. */
#define REGIONS_EACH(name, regions, tensors, whole)                                                \
  for (struct region *name = regions_last_in(regions, tensors, whole); name;                       \
       name = regions_last_in(                                                                     \
           regions, tensors,                                                                       \
           (struct span){(whole).address, minus(name->span.address, (whole).address)}))
// NOLINTEND(bugprone-macro-parentheses)

/* Null if it overlaps a live tensor, or the host has no memory. Other regions in its way end. */
struct region *region_add(struct pager *pager, enum region_kind kind, struct span span,
                          void *context);
void region_end(struct pager *pager, struct region *region);
/* Its contents last until the call after the framework's next allocation. */
void region_free_tensor(struct pager *pager, struct region *tensor);
void regions_end_expired(struct pager *pager);
void regions_forget_tensors(struct pager *pager);

/* What a word points into, or null. False if the host has no memory for a run. */
bool regions_resolve(struct pager *pager, uint64_t address, struct region **region);
void region_suspect(struct regions *regions, struct region *region);
/* Forgets the lingering ones whose uses have retired. */
void regions_prune(struct pager *pager);
/* A run ends when it gains or loses a page, but its contents and the pointers to it remain. This
 * makes such runs anew, as suspects where the old ones were. False if the host has no memory. */
bool regions_restore_runs(struct pager *pager);

/* A page has got, or is about to lose, an address. */
void regions_note_mapping(struct pager *pager, struct mapping *mapping, bool is_new);
