/* The mover: the one thread that copies and maps pages, beside the program's kernels. */
#include "pool/paging/mover.h"

#include <stdlib.h>

/* The mover polls at 1/LOOK_SHARE of the time since it last had work, within these bounds. */
#define LOOK_MIN (15 * MICROSECOND)
#define LOOK_MAX (20 * MILLISECOND)
enum { LOOK_SHARE = 16, COPIES_BETWEEN_TIMINGS = 256 };

int mover_copy(struct pager *pager, enum channel channel, struct movable *page, uint64_t to,
               uint64_t from) {
  struct queue queue = pager->channels[channel].queue;
  uint64_t bytes = movable_bytes(page);
  bool is_timed = pager->copies++ % COPIES_BETWEEN_TIMINGS == 1;
  pager->copied_at = pager->log.now;
  struct timing *timing = is_timed ? timing_new(TIMED_COPY) : NULL;
  if (timing) timing->bytes = bytes;
  pager_unlock(pager);
  timing = timing_start(pager, timing, queue);
  int status = pager->budget->backend->copy(queue, to, from, bytes);
  timing_stop(pager, timing);
  if (status == STATUS_OK) status = pager_seal_channel(pager, channel, &page->seqno);
  pager_lock(pager);
  return status;
}

bool mover_end_copies(struct pager *pager, enum channel channel, enum page_state state, bool waits,
                      void (*end)(struct pager *, struct movable *, int status)) {
  struct movable *page = pager_first(pager, state);
  if (!page) return false;
  int status =
      waits ? pager_await_channel(pager, channel) : pager_poll_channel(pager, channel, page->seqno);
  if (status == STATUS_BUSY) return false;
  do end(pager, page, status);
  while ((page = pager_first(pager, state)) &&
         (waits || fences_have_retired(&pager->channels[channel].fences, page->seqno)));
  return true;
}

int mover_take_host_frame(struct pager *pager, struct movable *page, uint64_t *window) {
  struct frames *frames = &pager->pages->frames;
  struct frame *frame = page->page->frames[PLACE_HOST];
  if (frame) return STATUS_OK;
  mover_thin_buffers(pager);
  bool is_filled = page->has_data;
  pager_unlock(pager);
  int status = frame_take(frames, PLACE_HOST, movable_bytes(page), 0, 0, &frame);
  if (status == STATUS_OK && is_filled && (status = frame_open_window(frames, frame)) != STATUS_OK)
    frame_keep(frames, frame);
  pager_lock(pager);
  if (status != STATUS_OK) return status;
  (void)page_set_frame(pager->pages, page->page, PLACE_HOST, frame);
  movable_refile(pager, page);
  *window = frame->window;
  return STATUS_OK;
}

void mover_drop_host_frame(struct pager *pager, struct movable *page) {
  struct frame *frame = page_set_frame(pager->pages, page->page, PLACE_HOST, NULL);
  if (frame) frame_keep(&pager->pages->frames, frame);
}

void pager_quiesce(struct pager *pager, const struct movable *page) {
  pager_lock(pager);
  bool is_read = !page || search_reads(&pager->search, page);
  if (!page || page->state == PAGE_SAVING) (void)mover_end_saves(pager, true);
  if (!page || page->state == PAGE_LOADING) (void)mover_end_loads(pager, true);
  pager_unlock(pager);
  if (is_read) search_await(pager);
  if (pager->has_mover) pager_call_mover(pager);
}

void pager_tell_waiters(struct pager *pager) {
  pager->changes++;
  if (pager->waiters) pager->budget->backend->wake(&pager->changes);
}

void pager_call_mover(struct pager *pager) {
  const struct budget *budget = pager->budget;
  if (!pager->has_mover)
    pager->has_mover = budget->backend->mover_start(budget->device) == STATUS_OK;
  pager->mover_calls++;
  if (pager->mover_sleeps) budget->backend->wake(&pager->mover_calls);
}

void pager_rest(struct pager *pager, uint64_t ns) {
  const struct budget *budget = pager->budget;
  if (!ns) return;
  /* A short rest is not interrupted: waking the mover would cost a launch more than the delay
   * does. */
  pager->mover_sleeps = ns > 4 * LOOK_MIN;
  (void)budget->backend->wait_while(&pager->mover_calls, pager->seen_calls,
                                    plus(budget_now(budget), ns));
  pager->mover_sleeps = false;
}

/* A stream's error is most likely a kernel's fault, after which nothing retires. */
static void poll_tracks(struct pager *pager) {
  pager_unlock(pager);
  int status = tracks_poll(&pager->tracks);
  pager_lock(pager);
  pager->track_errors = status == STATUS_OK ? 0 : pager->track_errors + 1;
  if (pager->track_errors < 2) return;
  PAGER_EACH (page, pager) {
    if (!page->wants) continue;
    page->error = status;
    page->failure = "wait for a stream";
    movable_refile(pager, page);
  }
  pager_tell_waiters(pager);
}

static bool has_copies(const struct pager *pager) {
  return pager_first(pager, PAGE_SAVING) || pager_first(pager, PAGE_LOADING) || pager->search.round;
}

/* Whether it waits for the program's kernels. */
static bool awaits_uses(const struct pager *pager) {
  return pager_first(pager, PAGE_GOING) || pager->waiters ||
         (pager->coming.count && pager->empties.count && !tracks_are_idle(&pager->tracks));
}

static bool make_a_round(struct pager *pager) {
  if (awaits_uses(pager)) poll_tracks(pager);
  pager_continue_waking(pager);
  bool worked = mover_end_loads(pager, false);
  worked |= mover_end_saves(pager, false);
  worked |= search_collect(pager);
  worked |= mover_turn_back(pager);
  worked |= mover_repay(pager);
  worked |= mover_load(pager);
  if (!pager_first(pager, PAGE_SAVING)) worked |= mover_map(pager);
  worked |= mover_save(pager);
  worked |= mover_unmap_cleared(pager);
  worked |= mover_admit(pager);
  return worked | search_continue(pager);
}

uint64_t pager_move(struct pager *pager) {
  unsigned calls = pager->mover_calls;
  costs_collect(pager);
  lock(&pager->pages->map_lock);
  pager_lock(pager);
  uint64_t returned = gauge_read(&pager->budget->returned);
  bool worked = !pager->suspensions && make_a_round(pager);
  if (gauge_read(&pager->budget->returned) != returned) pager_tell_waiters(pager);
  bool is_copying = has_copies(pager);
  bool is_waiting = !pager->suspensions && (awaits_uses(pager) || pager->sleep.state == WAKING);
  pager_unlock(pager);
  unlock(&pager->pages->map_lock);

  uint64_t now = budget_now(pager->budget);
  if (worked) pager->worked_at = now;
  pager->seen_calls = calls;
  if (!worked && !is_copying && !is_waiting) return UINT64_MAX;
  /* Even after work it lets go of the lock for a moment, so that allocations get it. */
  return worked ? MICROSECOND
                : lesser(greater(LOOK_MIN, (now - pager->worked_at) / LOOK_SHARE), LOOK_MAX);
}
