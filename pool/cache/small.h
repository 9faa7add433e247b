/* Small blocks, which the driver packs into pages of 2 MiB. The card gets a page back only with its
 * last block, so the budget is charged for pages, and reuse keeps live blocks on few of them: the
 * fullest page first, and its oldest block first. Used under the cache's lock. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/base/list.h"
#include "pool/base/slab.h"
#include "pool/units.h"

/* How full a page is: level 0 has no live block, and levels 1 to 8 count live bytes in eighths. */
enum { FILL_LEVELS = 9 };

struct driver_page {
  uint64_t address;
  struct link runs;
  /* The summed lengths of all its blocks, the live ones and the idle ones. The ledger's are
   * live. */
  uint32_t bytes, live, idle;
};

/* The runs of one length and context that have an idle block, by how full their pages are. */
struct size_class {
  unsigned levels; /* a bit for each list that is not empty */
  struct link runs[FILL_LEVELS];
};

/* A context's size classes. All zero is empty. */
struct size_classes {
  struct size_class **by_length; /* indexed by length / BLOCK_ALIGNMENT; null until first used */
};

/* The cached blocks of one size class on one page. */
struct run {
  struct driver_page *page;
  struct size_class *size_class;
  struct link idle;   /* oldest first */
  struct link listed; /* in the size class, while it has an idle block */
  struct link member; /* in the page's `runs` */
  uint32_t blocks;
  uint8_t level; /* the page's fill level when the run was listed */
};

struct driver_pages {
  struct hash_table by_address;
  struct slab records, run_records;
  gauge idle;           /* bytes of the pages that hold only idle blocks */
  uint64_t reclaimable; /* bytes of the pages with no live block, plus the freed blocks on others */
};

static inline bool is_small(uint64_t length) { return length <= SLOT_BYTES; }

/* Rounds up by at most an eighth, and only as far as a page still holds as many blocks. */
static inline uint64_t small_rounded(uint64_t length) {
  uint64_t step = (UINT64_C(1) << (63 - __builtin_clzll(length))) / 8;
  if (!(length & (step - 1))) return length; /* saves the divisions */
  uint32_t per_page = (uint32_t)SLOT_BYTES / (uint32_t)length;
  return lesser(round_up(length, step),
                round_down((uint32_t)SLOT_BYTES / per_page, BLOCK_ALIGNMENT));
}

void driver_pages_init(struct driver_pages *pages);
void driver_pages_destroy(struct driver_pages *pages);
/* Makes room for one more page and one more run. False if the host has no memory. */
bool driver_pages_reserve(struct driver_pages *pages);

static inline struct driver_page *driver_page_at(const struct driver_pages *pages,
                                                 uint64_t address) {
  return hash_table_get(&pages->by_address, round_down(address, SLOT_BYTES));
}

/* Both change only the page's `bytes`: use driver_page_count for `live` and `idle`. Removing
 * returns the bytes that the card gets: 2 MiB for a page's last block, or else 0. */
struct driver_page *driver_page_add(struct driver_pages *pages, uint64_t address, uint64_t length);
uint64_t driver_page_remove(struct driver_pages *pages, struct driver_page *page, uint64_t length);

/* Adds a page's share to the `idle` and `reclaimable` of `pages` if `sign` is 1, and subtracts it
 * if `sign` is -1 modulo 2^64. It multiplies because branches here would be unpredictable. */
static inline void driver_page_sum(struct driver_pages *pages, const struct driver_page *page,
                                   uint64_t sign) {
  gauge_add(&pages->idle, sign * SLOT_BYTES * (page->idle == page->bytes));
  pages->reclaimable +=
      sign * (page->bytes - page->live + (SLOT_BYTES - page->bytes) * !page->live);
}

/* Adds to the page's `live` and `idle`, modulo 2^32, and updates the sums in `pages` to match. */
static inline void driver_page_count(struct driver_pages *pages, struct driver_page *page,
                                     uint32_t live, uint32_t idle) {
  struct driver_page was = *page;
  page->live += live;
  page->idle += idle;
  uint64_t all_idle = (uint64_t)(page->idle == was.bytes) - (was.idle == was.bytes);
  uint64_t none_live = (uint64_t)!page->live - !was.live;
  gauge_add(&pages->idle, all_idle * SLOT_BYTES);
  pages->reclaimable += none_live * (SLOT_BYTES - was.bytes) + was.live - page->live;
}

/* Finds or makes the size class of a length. Null if the host has no memory. */
struct size_class *size_class_get(struct size_classes *classes, uint64_t length);
void size_classes_destroy(struct size_classes *classes);
/* The idle block to reuse next, or null. */
struct link *size_class_first(const struct size_classes *classes, uint64_t length);

struct run *run_join(struct driver_pages *pages, struct driver_page *page,
                     struct size_class *size_class);
void run_leave(struct driver_pages *pages, struct run *run);
/* Call driver_page_count first, since the run is listed by its page's fill level. */
void run_add_idle(struct run *run, struct link *block);
void run_remove_idle(struct run *run, struct link *block);
