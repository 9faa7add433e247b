/* Physical pages and their mappings: the arena's, and those that the program creates itself.
 *
 * A page fills one or more slots, and may be mapped at a second address while its first one waits
 * for a fence. It goes back to the driver with its last mapping. Used under the arena's lock. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/base/list.h"
#include "pool/base/lock.h"
#include "pool/core/budget.h"
#include "pool/pages/page_table.h"
#include "pool/paging/history.h"

#define PAGE_BYTES_MAX (64 * MIB)
/* Of memory that is cut up so that it can move. */
#define MOVING_PAGE (32 * MIB)

/* A kernel that reads this little past its block finds a mapped page there, as it does bare. */
#define GUARD_BYTES (4 * KIB)

enum place { PLACE_CARD, PLACE_HOST, PLACES };

struct mapping {
  struct mapping *next; /* of the same page */
  struct page *page;
  uint64_t address;
  struct access access; /* of a stand-in's */
};

/* The driver's memory that a page is in at present. */
struct frame {
  uint64_t handle;
  uint64_t window; /* a second address of a host page, or 0 */
};

struct page {
  struct mapping first; /* a record for one of the mappings, in use if its `page` is set */
  uint64_t bytes;
  uint32_t users; /* blocks that start or end on it; or the program's references to the handle */
  enum place place;
  struct mapping *mappings;
  struct frame frame;
  struct link listed;        /* among all but those with the driver's own handles */
  struct link member;        /* among the orphans, or the program's pages */
  struct stand_in *stand_in; /* that it is a part of, or null */
  struct page *partner;      /* that it takes turns with on one frame of the card, or null */
  uint32_t traits;
  uint8_t clashes; /* how often it has had a tensor when its partner needed that frame */
  bool is_programs;
  bool is_pinned; /* something outside the driver's mappings refers to it */
  uint8_t tag;    /* of the program's */
  struct history history;
  uint64_t vacated_at; /* the launch at which a tensor last left it, plus 1; or 0 */
};

struct pages {
  struct budget *budget;
  struct slab records, mapping_records;
  struct link all;
  struct link orphans; /* unmapped, but the driver would not take them back */
  struct stamp {
    uint64_t address, bytes;
    uint32_t time;
  } last_stamp;
  size_t on_host;      /* how many pages */
  gauge spare[PLACES]; /* bytes in the arena's pages that have no block on them */
  gauge spare_slots;   /* the same, of their slots on the card */
  uint64_t split_off;  /* bytes that pages_replace has left out, so far */
  uint64_t staging;    /* PAGE_BYTES_MAX of addresses at which pages are filled, or 0 */

  struct link spare_frames; /* of the host, oldest first */
  gauge spare_frame_bytes;
  gauge frame_in_demand; /* the length of the last that was taken since the last tick, or 0 */
  bool keeps_frames;

  struct link programs;
  struct hash_table handles; /* the program's pages, while it has a reference */
  struct hash_table stand_ins;
  uint64_t live, allocations, frees;

  struct page_table table;
};

/* False if the host has no memory. */
bool pages_init(struct pages *pages, struct budget *budget);
void pages_destroy(struct pages *pages);

static inline uint64_t mapping_end(const struct mapping *mapping) {
  return mapping->address + mapping->page->bytes;
}

/* Null if nothing is mapped there. */
static inline struct mapping *pages_at(const struct pages *pages, uint64_t address) {
  return page_table_mapping(&pages->table, address);
}

/* The first mapping that has a byte from `address` up to `end`; or null. */
static inline struct mapping *pages_next(const struct pages *pages, uint64_t address,
                                         uint64_t end) {
  for (; address < end; address = round_down(address, SLOT_BYTES) + SLOT_BYTES)
    if (pages_at(pages, address)) return pages_at(pages, address);
  return NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a name
#define PAGES_EACH(name, pages, span)                                                              \
  for (struct mapping *name = pages_next(pages, (span).address, (span).address + (span).bytes);    \
       name; name = pages_next(pages, mapping_end(name), (span).address + (span).bytes))
// NOLINTEND(bugprone-macro-parentheses)

/* Enters and removes a mapping, with no call to the driver. Entering needs the reserve. */
bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_link(struct pages *pages, struct page *page, uint64_t address);
struct page *pages_unlink(struct pages *pages, struct mapping *mapping);

/* The arena's pages: pages.c */

/* The edge of a page at or before, and at or after, an address inside or just past mapped pages. */
uint64_t pages_floor(const struct pages *pages, uint64_t address);
uint64_t pages_ceiling(const struct pages *pages, uint64_t address);
/* Where the mapped pages from `address` on change their place, or `end` if that comes first. */
uint64_t pages_seam(const struct pages *pages, uint64_t address, uint64_t end);

uint64_t pages_host_bytes(const struct pages *pages, uint64_t address, uint64_t end);

/* A page that is not mapped. Releasing it returns the bytes that the card got back. */
int page_create(struct pages *pages, uint64_t bytes, enum place place, uint32_t traits,
                struct page **page);
uint64_t page_release(struct pages *pages, struct page *page);

/* A frame on the card that no page is in. */
void pages_release_frame(struct pages *pages, uint64_t handle, uint64_t bytes);
/* Counts a page, which has its new frame, in its new place. No block is counted on it. */
void pages_set_place(struct pages *pages, struct page *page, enum place place);

/* These two map pages at `*end` and move it past them, also as far as they came before a failure.
 * The pages still need to be granted. New ones are `page_bytes` long where that fits. */
int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, uint64_t page_bytes,
              enum place place);
int pages_alias(struct pages *pages, uint64_t *end, uint64_t source, uint64_t bytes);

/* Unmaps whole pages, and adds the bytes that the card got back to `*released`. */
int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released);
/* Returns the bytes that the card got back. */
uint64_t pages_release_orphans(struct pages *pages);

/* A block has come to, or left, its pages. Without host pages, counting takes constant time. */
void pages_occupy(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_vacate(struct pages *pages, uint64_t address, uint64_t bytes);

/* The slots without a block, on pages of the card that have one. */
static inline uint64_t pages_stranded(const struct pages *pages) {
  return minus(gauge_read(&pages->spare_slots), gauge_read(&pages->spare[PLACE_CARD]));
}

/* The time in ms since a block last left the page that starts at `address`. */
uint32_t pages_age(const struct pages *pages, uint64_t address);

/* Host frames: host.c */

int frame_take(struct pages *pages, uint64_t bytes, struct frame *frame);
int frame_give(struct pages *pages, struct frame *frame, uint64_t bytes);
/* Adds a few spare ones like the last that was taken, while some are in use. Call it without the
 * arena's lock, which it takes only once each is made. */
void frames_make_ahead(struct pages *pages, pthread_mutex_t *arena_lock);
int frame_open_window(const struct budget *budget, struct frame *frame, uint64_t bytes);
/* Gives back spare ones that are `age` ms old, down to `keep` bytes. */
void frames_release(struct pages *pages, uint64_t keep, uint32_t age);
void frames_destroy(struct pages *pages);

/* Changing what is under a mapping: move.c */

/* For a page with one mapping, in a pause. The first puts another frame at its address or, if that
 * fails, calls the second, which puts its own back. */
bool page_remap(const struct budget *budget, const struct page *page, uint64_t handle);
void page_restore(const struct budget *budget, const struct page *page, bool other_is_mapped);

/* Between stand-ins of one length, of which the one that gets the card's frame is mapped to it. */
void page_trade_frames(struct page *page, struct page *other);
/* Ends a page's turns with its partner, if it has one. The one on the host gets its own frame. */
void page_part(const struct budget *budget, struct page *page);

static inline bool page_can_move(const struct page *page) {
  return !page->is_pinned && !page->mappings->next;
}

/* Puts a new page under each of these parts of a mapping, with its contents, and leaves the rest
 * unmapped. The device is paused, and no block is counted on the page. A failure changes nothing.
 */
int pages_replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                  size_t count, enum place place);

/* The program's pages: program.c. pool.h describes the calls of the same names. */

/* Takes over the charge. */
void pages_adopt(struct pages *pages, const struct forwarded *allocation);
void pages_note_map(struct pages *pages, uint64_t address, uint64_t handle);
void pages_note_unmap(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_note_retain(struct pages *pages, uint64_t address);
int pages_release(struct pages *pages, uint64_t handle);
void pages_count_tags(const struct pages *pages, uint64_t live[BLOCK_TAGS]);

/* Those behind stand-ins: stand_ins.c. pool.h describes the calls of like names. */

int stand_in_create(struct pages *pages, const struct page_request *request, uint64_t *handle);
int stand_in_describe(const struct pages *pages, uint64_t handle, struct stand_in_info *info);
int stand_in_export(struct pages *pages, uint64_t handle, uint64_t *own);
int stand_in_map(struct pages *pages, uint64_t address, uint64_t handle);
int stand_in_retain(struct pages *pages, uint64_t address, uint64_t *handle);
int stand_in_release(struct pages *pages, uint64_t handle);
bool stand_in_around(const struct pages *pages, uint64_t address, struct span *whole);
/* Null if it has many. */
struct page *stand_in_only_page(const struct pages *pages, uint64_t handle);
void stand_in_end_if_unused(struct pages *pages, struct stand_in *stand_in);
void stand_ins_destroy(struct pages *pages);
