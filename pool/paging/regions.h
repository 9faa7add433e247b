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
  struct link member; /* in `live`, `freed` or `lingering` of struct regions */
  struct span span;
  uint64_t serial; /* 0 once the region has been discarded; the record stays readable */
  enum region_kind kind;
  bool is_freed;     /* a tensor whose contents are kept a little longer */
  bool is_freed_now; /* a block that the driver may take back at any moment */
  bool is_cut;       /* a block that has had a tensor: from then on only its tensors count */
  bool is_over;      /* it has ended as a suspect, and lingers until its uses have retired */
  bool has_escaped;  /* a pointer to it was stored where no search looks; never cleared */
  void *context;     /* of a plain block */

  uint64_t born, last;   /* the calls at which it was made and last used */
  uint64_t born_at_work; /* `tracks.work` when it was made */
  uint64_t anchored;     /* the last call whose anchor it was, or 0 */
  uint64_t mark;         /* the pager's `marks` when a reach last added it; 0 if none has */
  size_t operand;        /* its index in that reach's `operands` */
  struct uses uses;
  uint32_t holds; /* calls that reach it, and are not queued yet */

  struct link suspect; /* in `suspects`: the regions that the next search reads */
  bool is_suspect;
  bool is_read_whole;   /* the search reads all of it, and not only its head */
  struct span pointers; /* the part of it that may hold pointers; or an empty span */
};

struct regions {
  struct page_table tensors, blocks; /* look-up by address, with no pages; each is made on demand */
  struct slab records;
  struct link live, freed, lingering, suspects;
  uint64_t serials;
  /* How many at the front of `freed` were freed before the newest tensor was made. */
  size_t expired;
  size_t freed_count;
  bool has_lost_runs;
  gauge tensor_bytes;
  uint64_t fixed_bytes;
};

struct pager;

void regions_init(struct regions *regions);
void regions_destroy(struct regions *regions);

/* The region with the highest address that has a byte in the span; or null. `tensors` chooses
 * between the tensors and all other kinds. */
struct region *regions_last_in(const struct regions *regions, bool tensors, struct span span);

// NOLINTBEGIN(bugprone-macro-parentheses): a name
/* From the last to the first. The body must not end the region. */
#define REGIONS_EACH(name, regions, tensors, whole)                                                \
  for (struct region *name = regions_last_in(regions, tensors, whole); name;                       \
       name = regions_last_in(                                                                     \
           regions, tensors,                                                                       \
           (struct span){(whole).address, minus(name->span.address, (whole).address)}))
// NOLINTEND(bugprone-macro-parentheses)

/* Null if the span is empty or misaligned, if a new tensor overlaps a live one, or if the host has
 * no memory. Freed tensors that a new tensor overlaps are ended, as are blocks and runs that a new
 * block or run overlaps. */
struct region *region_add(struct pager *pager, enum region_kind kind, struct span span,
                          void *context);
void region_end(struct pager *pager, struct region *region);
/* The tensor's contents last until the first call after the framework's next allocation, when
 * regions_end_expired ends it. Where pages cannot go away, it ends at once. */
void region_free_tensor(struct pager *pager, struct region *tensor);
void regions_end_expired(struct pager *pager);
void regions_forget_tensors(struct pager *pager);

/* Sets `*region` to what the address points into, or null. On stand-ins with no tensor it makes a
 * run, and returns false if the host has no memory for that. */
bool regions_resolve(struct pager *pager, uint64_t address, struct region **region);
void region_suspect(struct regions *regions, struct region *region);
/* Discards the lingering regions whose uses have retired. */
void regions_prune(struct pager *pager);
/* A run ends when it gains or loses a page, but its contents and the pointers to it remain. This
 * makes new runs on the pages of such runs, as suspects if the old ones were. False if the host has
 * no memory. */
bool regions_restore_runs(struct pager *pager);

/* A page has got a new address (`is_new`), or is about to lose one. */
void regions_note_mapping(struct pager *pager, struct mapping *mapping, bool is_new);
