#include "pool/paging/tracks.h"

#include "pool/base/array.h"

#define POLL_INTERVAL (50 * MICROSECOND)

void tracks_destroy(struct tracks *tracks) {
  for (struct track *track = NULL; (track = tracks->all); free(track)) {
    tracks->all = track->next;
    fences_detach(&track->fences);
  }
  hash_table_destroy(&tracks->by_id);
}

static bool is_done(const struct track *track) {
  return fences_have_retired(&track->fences, track->seqno);
}

static struct track *take_record(struct tracks *tracks) {
  struct track *track = tracks->all;
  while (track && (track->is_taken || !is_done(track))) track = track->next;
  if (!track && (track = calloc(1, sizeof *track))) {
    fences_init(&track->fences, tracks->budget->backend);
    track->next = tracks->all;
    tracks->all = track;
  }
  if (track) track->is_taken = true;
  return track;
}

int tracks_find(struct tracks *tracks, const struct work_stream *stream, struct track **track) {
  if ((*track = hash_table_get(&tracks->by_id, stream->id))) return STATUS_OK;
  struct track *new = take_record(tracks);
  if (!new) return STATUS_FULL;
  unlock(tracks->lock);
  fences_detach(&new->fences);
  int status =
      fences_attach(&new->fences, stream->queue, stream->is_eager ? NULL : &new->is_open, 1);
  lock(tracks->lock);
  new->context = stream->queue.context;
  if (status == STATUS_OK && !hash_table_reserve(&tracks->by_id)) status = STATUS_FULL;
  *track = hash_table_get(&tracks->by_id, stream->id);
  if (status != STATUS_OK || *track) {
    new->is_taken = false;
    return *track ? STATUS_OK : status;
  }
  new->id = stream->id;
  new->is_eager = stream->is_eager;
  new->unsealed = new->timed_calls = 0;
  hash_table_put(&tracks->by_id, stream->id, *track = new);
  return STATUS_OK;
}

uint64_t track_note_call(struct track *track) {
  uint64_t seqno = fences_seqno(&track->fences);
  if (track->is_eager) (void)fences_seal(&track->fences, SEALER_OWNER);
  return seqno;
}

void tracks_seal(struct tracks *tracks, struct track *own) {
  for (struct track *track = tracks->all; track; track = track->next)
    if (track->fences.open)
      (void)fences_seal(&track->fences, track == own ? SEALER_OWNER : SEALER_OTHER);
}

static void end(struct tracks *tracks, struct track *track) {
  if (!track->id) return;
  (void)hash_table_remove(&tracks->by_id, track->id);
  track->id = 0;
  track->is_taken = false;
}

void tracks_seal_stream(struct tracks *tracks, uint64_t id, bool ends) {
  lock(tracks->lock);
  struct track *track = hash_table_get(&tracks->by_id, id);
  unlock(tracks->lock);
  if (!track) return;
  bool is_sealed = fences_seal(&track->fences, SEALER_OWNER) == STATUS_OK;
  if (!ends) return;
  /* With no fence to be had, only a wait shows that the stream's work is over. */
  if (!is_sealed) {
    (void)tracks->budget->backend->channel_wait(track->fences.queue);
    fences_detach(&track->fences);
  }
  lock(tracks->lock);
  end(tracks, track);
  unlock(tracks->lock);
}

int tracks_poll(struct tracks *tracks) {
  int first = STATUS_OK;
  for (struct track *track = tracks->all; track; track = track->next) {
    struct fences *fences = &track->fences;
    uint64_t retired = gauge_read(&fences->retired);
    int status = retired < gauge_read(&fences->sealed) ? fences_poll(fences) : STATUS_OK;
    if (status > STATUS_OK && first == STATUS_OK) first = status;
    if (gauge_read(&fences->retired) >= gauge_read(&fences->sealed) && !fences->open)
      gauge_set(&track->moved_at, 0);
    else if (gauge_read(&fences->retired) != retired || !gauge_read(&track->moved_at))
      gauge_set(&track->moved_at, budget_now(tracks->budget));
  }
  return first;
}

uint64_t tracks_progress(const struct tracks *tracks) {
  uint64_t sum = 0;
  for (const struct track *track = tracks->all; track; track = track->next)
    sum += gauge_read(&track->fences.retired);
  return sum;
}

bool tracks_are_idle(const struct tracks *tracks) {
  const struct track *track = tracks->all;
  while (track && !track->fences.open &&
         fences_have_retired(&track->fences, gauge_read(&track->fences.sealed)))
    track = track->next;
  return !track;
}

/* A caller may have queued work that has no seqno yet. Only it can seal an eager track. */
static int await(struct tracks *tracks, struct track *track, uint64_t deadline) {
  const struct budget *budget = tracks->budget;
  for (uint64_t seqno = UINT64_MAX;; budget->backend->sleep(budget->device, POLL_INTERVAL)) {
    lock(tracks->lock);
    if (seqno == UINT64_MAX && !track->callers) seqno = track->seqno;
    if (seqno == UINT64_MAX && !track->is_eager) seqno = fences_seqno(&track->fences);
    unlock(tracks->lock);
    tracks_seal(tracks, NULL);
    int status = tracks_poll(tracks);
    if (status != STATUS_OK || fences_have_retired(&track->fences, seqno)) return status;
    if (budget_now(budget) >= deadline) return STATUS_BUSY;
  }
}

int tracks_await(struct tracks *tracks, uint64_t deadline) {
  int status = STATUS_OK;
  for (struct track *track = tracks->all; track && status == STATUS_OK; track = track->next)
    status = await(tracks, track, deadline);
  return status;
}

void tracks_close_context(struct tracks *tracks, const void *context) {
  for (struct track *track = tracks->all; track; track = track->next) {
    lock(tracks->lock);
    bool is_gone = track->context == context;
    if (is_gone) {
      end(tracks, track);
      track->context = NULL;
      track->is_taken = true;
    }
    unlock(tracks->lock);
    if (!is_gone) continue;
    fences_detach(&track->fences);
    lock(tracks->lock);
    track->is_taken = false;
    unlock(tracks->lock);
  }
}

static bool has_retired(struct use use) {
  return !use.track || fences_have_retired(&use.track->fences, use.seqno);
}

static bool replaces(struct use *old, struct use use) {
  if (old->track != use.track && !has_retired(*old)) return false;
  *old =
      (struct use){use.track, old->track == use.track ? greater(old->seqno, use.seqno) : use.seqno};
  return true;
}

void uses_add(struct uses *uses, const struct track *track, uint64_t seqno) {
  struct use use = {track, seqno};
  if (replaces(&uses->first, use)) return;
  for (size_t i = 0; i < uses->count; i++)
    if (replaces(&uses->more[i], use)) return;
  if (array_reserve(&uses->more, uses->count, &uses->capacity, sizeof use))
    uses->more[uses->count++] = use;
  else
    uses->is_unknown = true;
}

void uses_add_since(struct uses *uses, const struct tracks *tracks, uint64_t work) {
  for (const struct track *track = tracks->all; track; track = track->next)
    if (track->work > work && !is_done(track)) uses_add(uses, track, track->seqno);
}

bool uses_have_retired(const struct uses *uses) {
  bool all = !uses->is_unknown && has_retired(uses->first);
  for (size_t i = 0; all && i < uses->count; i++) all = has_retired(uses->more[i]);
  return all;
}

static bool is_stalled(struct use use, uint64_t since) {
  return !has_retired(use) && track_is_stalled(use.track, since);
}

bool uses_are_stalled(const struct uses *uses, uint64_t since) {
  bool any = uses->is_unknown || is_stalled(uses->first, since);
  for (size_t i = 0; !any && i < uses->count; i++) any = is_stalled(uses->more[i], since);
  return any;
}

void uses_destroy(struct uses *uses) {
  free(uses->more);
  *uses = (struct uses){0};
}
