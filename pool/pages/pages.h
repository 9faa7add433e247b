/* Pages and their addresses: the arena's pages, and those that the program creates itself.
 *
 * A page fills one or more slots of 2 MiB, and has a *mapping* for each address at which it lies. A
 * stitched page has several until its aliases are unmapped. A page of the arena is released with
 * its last mapping. A page that is away keeps its mappings here, though the driver has nothing
 * mapped there.
 *
 * Pages and mappings come and go under the arena's lock, `map_lock` and `lock` together, taken in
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
/* The length of the pages into which memory is divided so that it can move. */
#define MOVING_PAGE (32 * MIB)
/* Pages cannot trade places without host memory to spare, so moves may pass the spill budget by
 * this many bytes. */
#define TRANSIT (2 * PAGE_BYTES_MAX)

/* A kernel that reads this little past its block finds a mapped page there, as it does bare. */
#define GUARD_BYTES (4 * KIB)

struct mapping {
  struct mapping *next; /* of the same page */
  struct page *page;
  uint64_t address;
  struct access access; /* what the program has granted, if the page is a stand-in's */
  bool is_mapped;       /* the driver has a frame mapped here */
  bool is_granted;      /* for the arena's pages: access has been granted since pages_link */
  bool has_had_tensor;  /* a framework has reported a tensor here */
};

struct page {
  struct mapping first; /* a record for one of the mappings, in use if its `page` is set */
  uint64_t bytes;
  uint32_t users; /* blocks that start or end on it; or, with `handle`, the program's references */
  /* Where the arena counts the page: where it was made, even if it has moved since. A page that was
   * made away counts as on the card. */
  enum place place;
  struct mapping *mappings;
  struct frame *frames[PLACES]; /* changed under both of the pages' locks */
  struct frame *shown;          /* the frame that is mapped at all of its addresses, or null */
  struct movable *movable;      /* the watcher's record, or null */
  uint64_t handle;           /* the driver's handle, if the program holds that and not a stand-in */
  struct link listed;        /* in `all`, unless the page has a `handle` */
  struct link member;        /* in `programs`, if `is_programs` */
  struct stand_in *stand_in; /* the stand-in that the page is a part of, or null */
  uint32_t traits;
  _Atomic uint32_t loans; /* open loans to other processes; changed under `lock` */
  bool is_programs;
  _Atomic bool is_pinned; /* it must never move, as after an export or for RDMA */
  uint8_t tag;            /* as a block's tag, if `is_programs` */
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

/* The pager's callbacks. All are called with `map_lock`, and `linked` and `unlinking` with `lock`
 * too. */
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
  void *watching;                     /* the watcher's own data */
  uint64_t longest[PLACES];           /* the most bytes that a new page of the arena may have */
  struct slab records, mapping_records;
  struct link all;
  struct stamp {
    uint64_t address, bytes;
    uint32_t time;
  } last_stamp;        /* the last call of page_table_stamp, so that a repeat can be skipped */
  size_t on_host;      /* the number of pages whose `place` is the host */
  gauge spare[PLACES]; /* bytes in the arena's pages that have no block on them */
  gauge spare_slots;   /* bytes in the arena's slots on the card that have no block on them */
  uint64_t split_off;  /* bytes of old pages that pages_replace did not keep, since the start */
  uint64_t staging; /* PAGE_BYTES_MAX of addresses at which pages_replace fills new pages, or 0 */

  struct link programs;
  struct hash_table handles; /* pages by the driver's handle, while the program has a reference */
  struct hash_table stand_ins;
  uint64_t live, allocations, frees; /* of the program's pages and stand-ins; `live` in bytes */

  struct page_table table;
};

/* False if the host has no memory. */
bool pages_init(struct pages *pages, struct budget *budget);
void pages_destroy(struct pages *pages);

static inline uint64_t mapping_end(const struct mapping *mapping) {
  return mapping->address + mapping->page->bytes;
}

/* Null if no page lies there. A page that is away is found too. */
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

/* Mappings: mapping.c. pages_grant takes `map_lock` itself, and the others need it held. */

/* pages_link adds a mapping and pages_unlink removes one, with no call to the driver. pages_link
 * needs a successful pages_reserve_mapping first. pages_unlink returns the mapping's page. */
bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_link(struct pages *pages, struct page *page, uint64_t address);
struct page *pages_unlink(struct pages *pages, struct mapping *mapping);
/* Adds a mapping, and has the driver map the page there unless it is away. Access still needs to be
 * granted. */
int pages_map(struct pages *pages, struct page *page, uint64_t address);

/* These three take a span of whole pages, and skip those that are away. pages_grant, and
 * pages_grant_as with a null `access`, give the arena's usual access. pages_unmap keeps the records
 * of the mappings. */
int pages_grant(struct pages *pages, struct span span);
int pages_grant_as(struct pages *pages, struct span span, const struct access *access);
int pages_unmap(struct pages *pages, struct span span);

/* page_show maps a frame at all of a page's addresses and grants access, and page_hide unmaps them.
 * After a failure of either, only some may be mapped, and only page_show with the same frame
 * repairs that. */
int page_show(const struct pages *pages, struct page *page, struct frame *frame);
int page_hide(const struct pages *pages, struct page *page);

/* The arena's pages: pages.c */

/* Round an address down, or up, to the edge of its page. An address with no page is unchanged. */
uint64_t pages_floor(const struct pages *pages, uint64_t address);
uint64_t pages_ceiling(const struct pages *pages, uint64_t address);
/* The next *seam*: the first address after `address` whose page has another `place`, or `end` if
 * that comes first. There must be pages all the way. */
uint64_t pages_seam(const struct pages *pages, uint64_t address, uint64_t end);

uint64_t pages_host_bytes(const struct pages *pages, uint64_t address, uint64_t end);

/* These three need `map_lock`. A new page has no mapping. While pages can go away, one that is
 * asked for on the host is made away, with no frame. page_release returns the bytes that the card
 * got back. */
int page_create(struct pages *pages, uint64_t bytes, enum place place, uint32_t traits,
                struct page **page);
uint64_t page_release(struct pages *pages, struct page *page);
/* Gives a page a frame in that place, or none for null, and returns the old one. It needs `lock`
 * too once other threads can find the page. */
struct frame *page_set_frame(struct pages *pages, struct page *page, enum place place,
                             struct frame *frame);

/* Both map pages at `*end`: new ones, or those that lie at `source`. They advance `*end` past what
 * they have mapped, after a failure too. Access still needs to be granted. */
int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place);
int pages_alias(struct pages *pages, uint64_t *end, uint64_t source, uint64_t bytes);

/* Unmaps whole pages, and releases those with no other mapping. Adds the bytes that the card got
 * back to `*released`. */
int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released);
/* As frames_release_orphans, but takes `map_lock`, and does nothing if another thread has it. */
uint64_t pages_release_orphans(struct pages *pages);

/* Update `spare` and `spare_slots` for a block that was allocated, or freed. They take constant
 * time unless some page's `place` is the host. */
void pages_occupy(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_vacate(struct pages *pages, uint64_t address, uint64_t bytes);

/* What compacting could gain: the bytes of unused slots, on pages of the card that have a block. */
static inline uint64_t pages_stranded(const struct pages *pages) {
  return minus(gauge_read(&pages->spare_slots), gauge_read(&pages->spare[PLACE_CARD]));
}

/* The time in ms since the page at `address` was mapped or a block last left it. `address` is the
 * page's start. */
uint32_t pages_age(const struct pages *pages, uint64_t address);

/* Compacting and joining: replace.c */

static inline bool page_can_be_replaced(const struct page *page) {
  return !page_stays(page) && !page->mappings->next && page->shown == page->frames[page->place];
}

/* Replaces the page of a mapping with a new page for each of `parts`, at the same addresses and
 * with the same contents. The rest of the mapping is left unmapped. The device must be paused, and
 * the page's blocks taken out of the sums with pages_vacate. A failure changes nothing. */
int pages_replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                  size_t count, enum place place);

/* Gives the new page `whole` the contents and the addresses of the `old` pages, which must lie side
 * by side wherever they are mapped. Needs `map_lock`, and a paused device. A failure changes
 * nothing. */
int pages_join(struct pages *pages, struct page *const *old, size_t count, struct page *whole);

/* The program's pages with the driver's own handles: program.c. pool/mappings.h describes the pool_
 * functions of like names. All need the arena's lock, and all but pages_adopt and pages_count_tags
 * need `map_lock` too. */

/* Records a page that the driver has made for the program. Its charge is refunded when it ends. */
void pages_adopt(struct pages *pages, const struct forwarded *allocation);
void pages_note_map(struct pages *pages, uint64_t address, uint64_t handle);
void pages_note_unmap(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_note_retain(struct pages *pages, uint64_t address);
int pages_release(struct pages *pages, uint64_t handle);
void pages_count_tags(const struct pages *pages, uint64_t live[BLOCK_TAGS]);

/* The pages behind stand-ins: stand_ins.c. See pool/mappings.h for these too. They need the arena's
 * lock, and `map_lock` as well to create, map, unmap, grant, join, release or end a stand-in. */

int stand_in_create(struct pages *pages, const struct page_request *request, uint64_t *handle);
int stand_in_describe(const struct pages *pages, uint64_t handle, struct stand_in_info *info);
int stand_in_map(struct pages *pages, uint64_t address, uint64_t handle);
int stand_in_retain(struct pages *pages, uint64_t address, uint64_t *handle);
int stand_in_release(struct pages *pages, uint64_t handle);
bool stand_in_around(const struct pages *pages, uint64_t address, struct span *whole);
struct span stand_ins_find(const struct pages *pages, struct span span);
int stand_ins_unmap(struct pages *pages, struct span span);
int stand_ins_grant(struct pages *pages, struct span span, uint64_t devices, struct access access);
/* The stand-in with this handle. Null if there is none, or the program has no reference to it. */
struct stand_in *stand_in_of(const struct pages *pages, uint64_t handle);
/* As pages_join, for all of a stand-in's pages. On success they are released, and `whole` is the
 * only one. */
int stand_in_join(struct pages *pages, struct stand_in *stand_in, struct page *whole);
void stand_in_end_if_unused(struct pages *pages, struct stand_in *stand_in);
void stand_ins_destroy(struct pages *pages);
