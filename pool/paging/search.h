/* A kernel can load a pointer from memory, so a kernel of ours searches the card for pointers to a
 * page before that is unmapped. Another hashes pages, to see whether their copies on the host are
 * current. Both are launched together, in rounds, on one stream.
 *
 * A page leaves only after a search that began once its uses had retired. The search reads the
 * regions that calls have reached since they were last found clean. Under both of the pages' locks.
 */
#pragma once

#include "pool/paging/regions.h"

enum { SEARCHED_MAX = 32 };

struct search {
  struct span ranges[RANGES_MAX]; /* cover every address that a pointer of interest can have */
  uint32_t range_count;

  uint64_t number; /* of the last search; pages that it reads carry it */
  bool is_under_way;
  bool is_repeated;     /* its result is in doubt, so its candidates need another search */
  uint64_t sweep_until; /* the searches up to this number read every region */
  /* A region that this search reads. */
  struct reading {
    struct region *region;
    uint64_t serial, mark; /* the region's, when the search began */
    bool had_retired, is_whole;
    struct span found; /* covers its pieces that hold pointers */
  } * readings;
  size_t reading_count, reading_capacity;
  /* A part of a reading, short enough for the kernel. */
  struct piece {
    struct span span;
    size_t reading;
  } * pieces;
  size_t piece_count, piece_capacity, pieces_done;
  /* A page that is to leave, and its stretch of the round's `targets`. */
  struct candidate {
    struct movable *page;
    uint64_t serial;
    uint32_t first_target, target_count;
  } candidates[SEARCHED_MAX];
  size_t candidate_count;

  struct inspection *round; /* the round that is queued, or null */
  uint64_t seqno;           /* the fence behind that round */
  struct movable *hashed[HASHED_MAX];
  uint32_t hashed_count;
  uint64_t began_at; /* ns */
};

struct pager;

/* Widens `ranges` to include the span. Needs only `lock`. */
void search_cover(struct search *search, struct span span);
void search_destroy(struct search *search);

/* Whether a kernel of ours may be reading the page, which must then keep its frame and mappings. */
static inline bool search_reads(const struct search *search, const struct movable *page) {
  return page->search == search->number && (search->is_under_way || search->round);
}

/* Whether a page may join the next search, which it does by `search_add`. */
bool search_has_room(const struct search *search);
void search_add(struct pager *pager, struct movable *page);
/* search_collect ends the round if it is over, and search_continue begins the next. Each returns
 * whether it did anything. */
bool search_collect(struct pager *pager);
bool search_continue(struct pager *pager);
/* With `map_lock` alone: waits until no kernel of ours reads anything. */
void search_await(struct pager *pager);
