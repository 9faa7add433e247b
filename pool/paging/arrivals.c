/* The mover's second half: a page that is away gets a frame and its contents, and only then its
 * addresses. Pages that calls wait for come first, and then the one that is needed next. */
#include "pool/paging/mover.h"

/* The most bytes in flight for prefetches: enough to keep the bus busy between two of the mover's
 * rounds, and little enough that a page which a call waits for is not far back in the queue. */
#define LOADS_AHEAD (128 * MIB)
/* The same while a call waits, or the pool wakes. */
#define LOADS_WANTED (512 * MIB)
/* After the driver has refused a frame that should have fitted, the card counts as full this
 * long. */
#define FULL_FOR (100 * MILLISECOND)
enum { LOADS_IN_A_ROUND = 8, EMPTIES_LOOKED_AT = 16, MAP_TRIES = 3 };

/* Of the empty pages whose uses have retired, one that can spare its frame for `page`; or for
 * anything if that is null. */
static struct movable *find_empty(const struct pager *pager, const struct movable *page) {
  struct movable *best = NULL;
  for (size_t i = 0; i < pager->empties.count && (i < EMPTIES_LOOKED_AT || (!page && !best)); i++) {
    struct movable *empty = heap_page(&pager->empties, i);
    bool can_spare = !page || !log_foresees_births(&pager->log) ||
                     !log_foresees(&pager->log, empty) ||
                     (empty->is_offered && empty->next > page->next);
    if (can_spare && (!best || empty->entry.key < best->entry.key) && !movable_is_fixed(empty) &&
        uses_have_retired(&empty->uses) && !search_reads(&pager->search, empty))
      best = empty;
  }
  return best;
}

static void release_spares(struct pager *pager, uint64_t bytes) {
  struct frames *frames = &pager->pages->frames;
  uint64_t keep = minus(pager_spare_bytes(pager), bytes);
  pager_unlock(pager);
  budget_note_return(pager->budget, frames_release_spares(frames, PLACE_CARD, keep, 0));
  pager_lock(pager);
}

bool mover_repay(struct pager *pager) {
  bool worked = false;
  for (int64_t room = 0; (room = pager_room(pager)) < 0; worked = true) {
    struct movable *empty = NULL;
    if (pager_spare_bytes(pager))
      release_spares(pager, (uint64_t)-room);
    else if (!(empty = find_empty(pager, NULL)) || !mover_unmap(pager, empty))
      break;
  }
  return worked;
}

static int create_frame(struct pager *pager, const struct page *page, struct frame **frame) {
  struct budget *budget = pager->budget;
  uint64_t headroom =
      budget_headroom(budget, EFFORT_PLAIN) + pager_promised_room(pager, page->bytes);
  pager_unlock(pager);
  int status =
      frame_take(&pager->pages->frames, PLACE_CARD, page->bytes, page->traits, headroom, frame);
  if (status == STATUS_OK) budget_confirm(budget, page->bytes);
  pager_lock(pager);
  if (status != STATUS_FULL) return status;
  pager->full_until = budget_now(budget) + FULL_FOR;
  return STATUS_BUSY;
}

/* STATUS_BUSY if there is none to be had now. Room that was made for someone else is not taken back
 * until the program makes another call. */
static int take_card_frame(struct pager *pager, const struct movable *page, bool is_wanted,
                           struct frame **frame) {
  struct frames *frames = &pager->pages->frames;
  int64_t bytes = (int64_t)movable_bytes(page);
  bool may_grow = is_wanted || pager->log.now > pager->evicted_at || pager->sleep.state == WAKING;
  while (!(*frame = frame_reuse(frames, PLACE_CARD, movable_bytes(page), page->page->traits))) {
    int64_t room = may_grow ? pager_room(pager) : 0;
    int64_t spare = may_grow ? (int64_t)pager_spare_bytes(pager) : 0;
    struct movable *empty = NULL;
    if (room >= bytes) return create_frame(pager, page->page, frame);
    if (spare && room + spare >= bytes)
      release_spares(pager, (uint64_t)(bytes - room));
    else if (!(empty = find_empty(pager, is_wanted ? NULL : page)) || !mover_unmap(pager, empty))
      return STATUS_BUSY;
  }
  return STATUS_OK;
}

static void fail(struct pager *pager, struct movable *page, const char *what, int status) {
  page->error = status;
  page->failure = what;
  page->next = NEVER;
  movable_refile(pager, page);
}

/* A page that still has its frame on the host can be served from there. */
static void fail_to_load(struct pager *pager, struct movable *page, const char *what, int status) {
  struct frame *frame = page_set_frame(pager->pages, page->page, PLACE_CARD, NULL);
  if (frame) frame_keep(&pager->pages->frames, frame);
  if (page->buffer) mover_drop_host_frame(pager, page);
  movable_set_state(pager, page, page->page->frames[PLACE_HOST] ? PAGE_ARRIVED : PAGE_AWAY);
  if (page->state == PAGE_AWAY) fail(pager, page, what, status);
}

static void end_load(struct pager *pager, struct movable *page, int status) {
  pager->loading_bytes -= movable_bytes(page);
  if (status != STATUS_OK) {
    fail_to_load(pager, page, "copy a page back", status);
    return;
  }
  accounts_note_copy(pager, page, movable_is_on_card(page) ? PLACE_CARD : PLACE_HOST);
  bool is_on_card = movable_is_on_card(page);
  if (is_on_card) mover_drop_host_frame(pager, page);
  if (!is_on_card || !page->is_hashed || !page->has_data) movable_drop_buffer(pager, page);
  movable_set_state(pager, page, PAGE_ARRIVED);
}

/* Starts to copy the page's contents into its frame in `place`, which it must have already. */
static void fill(struct pager *pager, struct movable *page, enum place place) {
  struct frame *to = page->page->frames[place];
  struct frame *from = place == PLACE_CARD ? page->page->frames[PLACE_HOST] : NULL;
  if (!page->has_data || (!from && !page->buffer)) {
    if (from) mover_drop_host_frame(pager, page);
    movable_set_state(pager, page, PAGE_ARRIVED);
    return;
  }
  movable_set_state(pager, page, PAGE_LOADING);
  pager->loading_bytes += movable_bytes(page);
  int status = pager_open_channel(pager, TO_CARD);
  pager_unlock(pager);
  if (status == STATUS_OK) status = frame_open_window(&pager->pages->frames, to);
  if (status == STATUS_OK && from) status = frame_open_window(&pager->pages->frames, from);
  pager_lock(pager);
  if (status == STATUS_OK)
    status = mover_copy(pager, TO_CARD, page, to->window, from ? from->window : page->buffer);
  if (status != STATUS_OK) end_load(pager, page, status);
}

/* False if it must wait for a frame. */
static bool load(struct pager *pager, struct movable *page) {
  enum place place = movable_destination(page);
  struct frame *frame = NULL;
  uint64_t window = 0;
  int status = place == PLACE_CARD ? take_card_frame(pager, page, page->wants, &frame)
                                   : mover_take_host_frame(pager, page, &window);
  if (status == STATUS_BUSY) return false;
  if (frame) (void)page_set_frame(pager->pages, page->page, PLACE_CARD, frame);
  if (status == STATUS_OK)
    fill(pager, page, place);
  else
    fail_to_load(pager, page,
                 place == PLACE_CARD ? "create a page on the card"
                                     : "find room for a page on the card or the host",
                 status);
  return true;
}

bool mover_lift(struct pager *pager, struct movable *page) {
  struct frame *frame = NULL;
  int status = take_card_frame(pager, page, true, &frame);
  if (status == STATUS_BUSY) return false;
  if (status != STATUS_OK) {
    movable_set_state(pager, page, PAGE_MAPPED);
  } else if (mover_unmap(pager, page)) {
    (void)page_set_frame(pager->pages, page->page, PLACE_CARD, frame);
    fill(pager, page, PLACE_CARD);
  } else {
    frame_keep(&pager->pages->frames, frame);
  }
  return true;
}

static struct movable *next_to_load(struct pager *pager) {
  for (int place = PLACES - 1; place >= 0; place--)
    if (!list_is_empty(&pager->wanted[place]))
      return pager->loading_bytes < LOADS_WANTED
                 ? OWNER(pager->wanted[place].next, struct movable, wanted)
                 : NULL;
  if (sleep_has_begun(&pager->sleep)) return NULL;
  struct movable *page = pager_next_to_wake(pager);
  if (page) return pager->loading_bytes < LOADS_WANTED ? page : NULL;
  const struct log *log = &pager->log;
  while ((page = heap_page(&pager->coming, 0)) &&
         !(page->has_data ? log_foresees(log, page)
                          : log_foresees_births(log) && page->next + 1 >= log->now)) {
    page->next = NEVER;
    movable_refile(pager, page);
  }
  if (!page || pager->loading_bytes >= LOADS_AHEAD || pager->wanted_bytes || pager_room(pager) < 0)
    return NULL;
  return !page->has_data || mover_surplus(pager, page->next) >= 0 ? page : NULL;
}

int64_t mover_surplus(const struct pager *pager, uint64_t until) {
  uint64_t free = pager_bytes_to_come(pager);
  uint64_t growth = log_growth(&pager->log, until).bytes;
  return (int64_t)free + pager_room(pager) -
         (int64_t)(growth + lesser(growth, pager_least_slack(pager) / 2));
}

bool mover_load(struct pager *pager) {
  int count = 0;
  for (struct movable *page = NULL;
       count < LOADS_IN_A_ROUND && (page = next_to_load(pager)) && load(pager, page);)
    count++;
  return count;
}

bool mover_end_loads(struct pager *pager, bool waits) {
  return mover_end_copies(pager, TO_CARD, PAGE_LOADING, waits, end_load);
}

bool mover_map(struct pager *pager) {
  bool worked = false;
  LIST_EACH (link, &pager->lists[PAGE_ARRIVED]) {
    struct movable *page = OWNER(link, struct movable, member);
    if (page->error) continue;
    struct frame *frame = page->page->frames[movable_is_on_card(page) ? PLACE_CARD : PLACE_HOST];
    int status = STATUS_BUSY;
    pager_unlock(pager);
    for (int tries = 0; status != STATUS_OK && tries < MAP_TRIES; tries++)
      status = page_show(pager->pages, page->page, frame);
    pager_lock(pager);
    worked = true;
    if (status != STATUS_OK) {
      fail(pager, page, "map a page", status);
      continue;
    }
    if (frame->place == PLACE_CARD) page->refusals = 0;
    page->paid = 0;
    list_remove(&page->copied);
    list_init(&page->copied);
    if (page->buffer) list_append(&pager->copied, &page->copied);
    page->arrived_at = budget_time(pager->budget);
    if (!page->has_data) page->is_offered = false;
    if (!pager_unmaps(pager)) movable_fill(pager, page);
    movable_set_state(pager, page, PAGE_MAPPED);
    gauge_raise(&pager->budget->peak_spilled, gauge_read(&pager->budget->spilled));
    if (page->wants) pager_tell_waiters(pager);
  }
  return worked;
}
