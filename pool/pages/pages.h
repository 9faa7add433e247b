/* Pages and their addresses: the arena's, and those that the program creates itself.
 *
 * A page fills one or more slots, and may have a second address while its first one waits for a
 * fence. It ends with its last one. A page that is away keeps its addresses here, though the driver
 * has nothing mapped there.
 *
 * Pages and addresses come and go under the arena's lock, `map_lock` and `lock` together, taken in
 * that order, so any one of the three is enough to look them up. `map_lock` is held through the
 * driver's calls, and guards the frames and what is mapped. `lock` is held only briefly. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/base/list.h"
#include "pool/base/lock.h"
#include "pool/mappings.h"
#include "pool/pages/frames.h"
#include "pool/pages/page_table.h"

#define PAGE_BYTES_MAX (64 * MIB)
/* Of memory that is cut up so that it can move. */
#define MOVING_PAGE (32 * MIB)
/* Pages cannot trade places without host memory to spare, so they may pass the spill budget by
 * this. */
#define TRANSIT (2 * PAGE_BYTES_MAX)

/* A kernel that reads this little past its block finds a mapped page there, as it does bare. */
#define GUARD_BYTES (4 * KIB)

struct mapping {
  struct mapping *next; /* of the same page */
  struct page *page;
  uint64_t address;
  struct access access; /* of a stand-in's */
  bool is_mapped;       /* in the driver */
  bool is_granted;      /* since it was entered; a stand-in's has `access` instead */
  bool has_had_tensor;
};

struct page {
  struct mapping first; /* a record for one of the mappings, in use if its `page` is set */
  uint64_t bytes;
  uint32_t users;   /* blocks that start or end on it; or the program's references to the handle */
  enum place place; /* where it was made, and where the arena counts it even if it has moved */
  struct mapping *mappings;
  struct frame *frames[PLACES]; /* changed under both of the pages' locks */
  struct frame *shown;          /* the one that is mapped at all its addresses, or null */
  struct movable *movable;      /* the watcher's record, or null */
  uint64_t handle;              /* the driver's own, if the program has that */
  struct link listed;           /* among all but those with the driver's own handles */
  struct link member;           /* among the program's pages */
  struct stand_in *stand_in;    /* that it is a part of, or null */
  uint32_t traits;
  _Atomic uint32_t loans; /* to other processes; changed under `lock` */
  bool is_programs;
  _Atomic bool is_pinned; /* something outside the driver's mappings refers to it */
  uint8_t tag;            /* of the program's */
};

static inline bool page_stays(const struct page *page) { return page->is_pinned || page->loans; }

struct stand_in {
  uint64_t bytes, serial;
  uint32_t references, traits;
  bool was_mapped;
  size_t count;
  struct page *pages[];
};

struct pages;

/* Whoever moves the pages. Each is called with `map_lock`, and the last two with `lock` too. */
struct page_watcher {
  bool (*created)(struct pages *pages, struct page *page); /* false if the host has no memory */
  void (*ending)(struct pages *pages, struct page *page);
  void (*before_unmapping)(struct pages *pages);
  void (*linked)(struct pages *pages, struct mapping *mapping);
  void (*unlinking)(struct pages *pages, struct mapping *mapping);
};

struct pages {
  struct budget *budget;
  pthread_mutex_t map_lock, lock;
  struct frames frames;
  const struct page_watcher *watcher; /* or null */
  void *watching;                     /* its own */
  uint64_t longest[PLACES];           /* the length of a new page of the arena */
  struct slab records, mapping_records;
  struct link all;
  struct stamp {
    uint64_t address, bytes;
    uint32_t time;
  } last_stamp;
  size_t on_host;      /* how many pages */
  gauge spare[PLACES]; /* bytes in the arena's pages that have no block on them */
  gauge spare_slots;   /* the same, of their slots on the card */
  uint64_t split_off;  /* bytes that pages_replace has left out, so far */
  uint64_t staging;    /* PAGE_BYTES_MAX of addresses at which pages are filled, or 0 */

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
  for (; address < end; address = round_down(address, SLOT_BYTES) + SLOT_BYTES) {
    struct mapping *mapping = pages_at(pages, address);
    if (mapping) return mapping;
  }
  return NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a name
#define PAGES_EACH(name, pages, span)                                                              \
  for (struct mapping *name = pages_next(pages, (span).address, (span).address + (span).bytes);    \
       name; name = pages_next(pages, mapping_end(name), (span).address + (span).bytes))
// NOLINTEND(bugprone-macro-parentheses)

/* Addresses: mapping.c. All but pages_grant need `map_lock`. */

/* Enters and removes an address, with no call to the driver. Entering needs the reserve. */
bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_link(struct pages *pages, struct page *page, uint64_t address);
struct page *pages_unlink(struct pages *pages, struct mapping *mapping);
/* Enters an address, and maps the page there unless it is away. It still needs to be granted. */
int pages_map(struct pages *pages, struct page *page, uint64_t address);

/* These three take whole pages, and pass over those that are away. A null access is the arena's.
 * Unmapping leaves the addresses entered. */
int pages_grant(struct pages *pages, struct span span);
int pages_grant_as(struct pages *pages, struct span span, const struct access *access);
int pages_unmap(struct pages *pages, struct span span);

/* Maps a frame at all of a page's addresses, or unmaps them. After a failure of either, some may be
 * mapped, and only showing the same frame makes the page whole again. */
int page_show(const struct pages *pages, struct page *page, struct frame *frame);
int page_hide(const struct pages *pages, struct page *page);

/* The arena's pages: pages.c */

/* The edge of a page at or before, and at or after, an address inside or just past mapped pages. */
uint64_t pages_floor(const struct pages *pages, uint64_t address);
uint64_t pages_ceiling(const struct pages *pages, uint64_t address);
/* Where the mapped pages from `address` on change their place, or `end` if that comes first. */
uint64_t pages_seam(const struct pages *pages, uint64_t address, uint64_t end);

uint64_t pages_host_bytes(const struct pages *pages, uint64_t address, uint64_t end);

/* These three need `map_lock`. A new page has no address. Releasing one returns the bytes that the
 * card got back. */
int page_create(struct pages *pages, uint64_t bytes, enum place place, uint32_t traits,
                struct page **page);
uint64_t page_release(struct pages *pages, struct page *page);
/* Gives a page a frame in that place, or with null takes it away, and returns the one before. It
 * needs `lock` too once others can find the page. */
struct frame *page_set_frame(struct pages *pages, struct page *page, enum place place,
                             struct frame *frame);

/* These two map pages at `*end` and move it past them, also as far as they came before a failure.
 * The pages still need to be granted. */
int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place);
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

/* Compacting and joining: replace.c */

static inline bool page_can_be_replaced(const struct page *page) {
  return !page_stays(page) && !page->mappings->next && page->shown == page->frames[page->place];
}

/* Puts a new page under each of these parts of a mapping, with its contents, and leaves the rest
 * unmapped. The device is paused, and no block is counted on the page. A failure changes nothing.
 */
int pages_replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                  size_t count, enum place place);

/* With `map_lock`: gives a new page the contents and the addresses of these, which lie side by side
 * at each of theirs. The device is paused. A failure changes nothing. */
int pages_join(struct pages *pages, struct page *const *old, size_t count, struct page *whole);

/* The program's pages: program.c. pool/mappings.h describes the calls of like names, and those
 * that change anything need `map_lock`. */

/* Takes over the charge. */
void pages_adopt(struct pages *pages, const struct forwarded *allocation);
void pages_note_map(struct pages *pages, uint64_t address, uint64_t handle);
void pages_note_unmap(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_note_retain(struct pages *pages, uint64_t address);
int pages_release(struct pages *pages, uint64_t handle);
void pages_count_tags(const struct pages *pages, uint64_t live[BLOCK_TAGS]);

/* Those behind stand-ins: stand_ins.c. The same holds for them. */

int stand_in_create(struct pages *pages, const struct page_request *request, uint64_t *handle);
int stand_in_describe(const struct pages *pages, uint64_t handle, struct stand_in_info *info);
int stand_in_map(struct pages *pages, uint64_t address, uint64_t handle);
int stand_in_retain(struct pages *pages, uint64_t address, uint64_t *handle);
int stand_in_release(struct pages *pages, uint64_t handle);
bool stand_in_around(const struct pages *pages, uint64_t address, struct span *whole);
struct span stand_ins_find(const struct pages *pages, struct span span);
int stand_ins_unmap(struct pages *pages, struct span span);
int stand_ins_grant(struct pages *pages, struct span span, uint64_t devices, struct access access);
/* Null unless the program has a reference to it. */
struct stand_in *stand_in_of(const struct pages *pages, uint64_t handle);
/* As pages_join. On success, `whole` is its only page. */
int stand_in_join(struct pages *pages, struct stand_in *stand_in, struct page *whole);
void stand_in_end_if_unused(struct pages *pages, struct stand_in *stand_in);
void stand_ins_destroy(struct pages *pages);
