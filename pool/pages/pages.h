/* The physical pages behind the arena's addresses, in a table with one slot for each 2 MiB.
 *
 * A page fills one or more slots, and may be mapped at a second address while its first one waits
 * for a fence. It goes back to the driver with its last mapping. Used under the arena's lock. */
#pragma once

#include "pool/base/slab.h"
#include "pool/budget.h"

enum page_kind {
  PAGE_SHARED,    /* on the card, and any block may get it next */
  PAGE_DEDICATED, /* on the card, as a part of a spilled block */
  PAGE_HOST,
};

struct page {
  struct page *next; /* among the orphans */
  uint64_t handle;
  uint64_t bytes;
  uint32_t mappings;
  uint32_t users; /* blocks that start or end on it */
  enum page_kind kind;
};

struct slot {
  struct page *page; /* null if nothing is mapped here */
  uint64_t start;    /* the address at which that page is mapped */
};

struct pages {
  struct budget *budget;
  uint64_t base;
  struct slot *slots;
  uint32_t *freed_at; /* for each slot, the budget's time when a block last left it */
  struct stock records;
  struct page *orphans; /* unmapped, but the driver would not take them back */
  gauge spare;          /* bytes in shared pages that have no block on them */
};

void pages_init(struct pages *pages, struct budget *budget);
/* False if the host has no memory for the table. */
bool pages_cover(struct pages *pages, uint64_t base, uint64_t bytes);
void pages_destroy(struct pages *pages);

static inline size_t pages_slot_number(const struct pages *pages, uint64_t address) {
  return (address - pages->base) / SLOT_BYTES;
}

static inline const struct slot *pages_slot(const struct pages *pages, uint64_t address) {
  return &pages->slots[pages_slot_number(pages, address)];
}

/* The edge of a page at or before, and at or after, an address inside or just past mapped pages. */
uint64_t pages_floor(const struct pages *pages, uint64_t address);
uint64_t pages_ceiling(const struct pages *pages, uint64_t address);

/* These two map pages at `*end` and move it past them, also as far as they came before a failure.
 * The pages still need to be granted. New ones are `page_bytes` long where that fits. */
int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, uint64_t page_bytes,
              enum page_kind kind);
int pages_alias(struct pages *pages, uint64_t *end, uint64_t source, uint64_t bytes);

/* Unmaps whole pages, and adds the bytes that the card got back to `*released`. */
int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released);
/* Returns the bytes that the card got back. */
uint64_t pages_release_orphans(struct pages *pages);

/* A block has come to, or left, shared pages. Counting takes constant time. */
void pages_pin(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_unpin(struct pages *pages, uint64_t address, uint64_t bytes);

/* The time in ms since a block last left the page that starts at `address`. */
uint32_t pages_age(const struct pages *pages, uint64_t address);
