/* What the block cache's files share. All but cache_lock_returns need the cache's `lock`. */
#pragma once

#include "pool/cache/cache.h"

/* cache.c */

/* Adds a block that is new from the driver to the hash table, as live. */
void cached_enter(struct cache *cache, struct cached *block);
void cached_move(struct cache *cache, struct cached *block, enum cached_state state);
/* Makes an idle or pending block live. */
void cached_reuse(struct cache *cache, struct cached *block);
void cache_collect_context(struct cache *cache, struct context_cache *local);

/* Takes a block out of the hash table, and counts it as pending. Call this before the driver frees
 * the block, because the driver may give its address to another thread at once. */
void cached_detach(struct cache *cache, struct cached *block);
/* Undoes cached_detach after the driver has refused the free. If the block's context is gone, a new
 * block may have the address by now, and the old one is then discarded. */
void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state);
/* Both drop the record of a block that is out of the hash table. cached_forget returns the bytes
 * that the budget is owed: a large block's length, or a small one's page if it was the last block
 * there. cached_discard returns those bytes to the budget itself. */
uint64_t cached_forget(struct cache *cache, struct cached *block);
void cached_discard(struct cache *cache, struct cached *block);

/* release.c */

/* Take and drop both `return_lock` and `lock`. The three functions after these need both. */
void cache_lock_returns(struct cache *cache);
void cache_unlock_returns(struct cache *cache);
/* Counts `bytes` as unsettled: the driver has a block of this context, but the card may not yet. */
void cache_note_return(struct cache *cache, struct context_cache *local, uint64_t bytes);
/* The card has got all of the context's unsettled bytes: returns them to the budget. */
void cache_settle(struct cache *cache, struct context_cache *local);
/* Calls cache_settle and returns true if blocks_settle agrees. Drops `lock` while it asks. */
bool cache_try_settling(struct cache *cache, struct context_cache *local);
