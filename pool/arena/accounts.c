/* What each account uses of the arena, and what it asks the arena to keep. */
#include "pool/arena/private.h"

#include <stdlib.h>

struct account *arena_add_account(struct arena *arena, void *owner) {
  struct account *account = calloc(1, sizeof *account);
  if (!account) return NULL;
  account->arena = arena;
  account->owner = owner;
  lock(&arena->lock);
  account->next = arena->accounts;
  arena->accounts = account;
  unlock(&arena->lock);
  return account;
}

void account_set_threshold(struct account *account, uint64_t bytes) { account->threshold = bytes; }
void account_allow_waits(struct account *account, bool allowed) { account->may_wait = allowed; }

/* Busy threads could flush each other's quick lists for ever, so a tick allows only this many. */
enum { FLUSHES_MAX = 1024 };

static bool may_flush_another(struct arena *arena) {
  uint32_t time = budget_time(arena->budget);
  if (arena->flushed_at != time) arena->flushes = 0;
  arena->flushed_at = time;
  return arena->flushes++ < FLUSHES_MAX;
}

/* `used` includes the blocks on quick lists and never passes a high-water mark, so reusing such a
 * block cannot raise a mark. Before a mark is raised, the lists are flushed to keep it exact. Lanes
 * with `quick_bins` are left out, and their unsettled `resized` can make `used` negative for a
 * moment. */
void account_add(const struct request *request) {
  struct account *account = request->account;
  struct arena *arena = account->arena;
  account->used += request->bytes;
  if ((int64_t)account->used <=
      (int64_t)lesser(account->high[MARK_USED], account->high[MARK_RESERVED]))
    return;
  LIST_EACH (link, &arena->quick_lanes) {
    struct lane *lane = OWNER(link, struct lane, quick_member);
    if (!lane->quick_bins && (lane->thread == request->thread || may_flush_another(arena)))
      quick_list_flush(lane);
  }
  for (int mark = 0; mark < MARKS; mark++)
    account->high[mark] = greater(account->high[mark], account->used);
}

uint64_t account_used(struct account *account, uint64_t high[MARKS]) {
  lock(&account->arena->lock);
  quick_lists_flush(account->arena);
  uint64_t used = account->used;
  for (int mark = 0; high && mark < MARKS; mark++) high[mark] = account->high[mark];
  unlock(&account->arena->lock);
  return used;
}

void account_reset_mark(struct account *account, enum mark mark) {
  lock(&account->arena->lock);
  quick_lists_flush(account->arena);
  account->high[mark] = account->used;
  unlock(&account->arena->lock);
}

uint64_t arena_kept(struct arena *arena) {
  uint64_t kept = 0;
  lock(&arena->lock);
  for (const struct account *account = arena->accounts; account; account = account->next)
    kept = plus(kept, minus(gauge_read(&account->threshold), account->used));
  unlock(&arena->lock);
  return kept;
}
