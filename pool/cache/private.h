/* What the block cache's files share. Called with the cache's lock, unless they take it. */
#pragma once

#include "pool/cache/cache.h"

/* cache.c */

/* Enters a block that is new from the driver, as live. */
void cached_enter(struct cache *cache, struct cached *block);
void cached_move(struct cache *cache, struct cached *block, enum cached_state state);
/* Makes an idle or pending block live. */
void cached_reuse(struct cache *cache, struct cached *block);
void cache_collect_context(struct cache *cache, struct context_cache *local);

/* A block that is out of the hash table counts as pending until the driver has it. It has to be out
 * by then, because the driver may give its address to another thread at once. */
void cached_detach(struct cache *cache, struct cached *block);
/* Takes back a block that the driver would not take. If that was because its context is gone, the
 * address may be a new block's by now. */
void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state);
/* Forgets a block that is out of the hash table. Its charge is the result of the first call, and
 * goes back to the budget in the second. */
uint64_t cached_forget(struct cache *cache, struct cached *block);
void cached_discard(struct cache *cache, struct cached *block);

/* release.c */

/* `return_lock` and `lock` together, which the others need. */
void cache_lock_returns(struct cache *cache);
void cache_unlock_returns(struct cache *cache);
/* A block with this charge is on its way back from the context; and the card has got all such. */
void cache_note_return(struct cache *cache, struct context_cache *local, uint64_t bytes);
void cache_settle(struct cache *cache, struct context_cache *local);
/* Asks the driver first, and drops `lock` meanwhile. */
bool cache_try_settling(struct cache *cache, struct context_cache *local);
