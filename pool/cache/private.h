/* What the block cache's files share. Every function here is called with the cache's lock. */
#pragma once

#include "pool/cache/cache.h"

/* cache.c */

/* A block that is out of the hash table counts as pending until the driver has it. It has to be out
 * by then, because the driver may give its address to another thread at once. */
void cached_detach(struct cache *cache, struct cached *block);
/* Takes back a block that the driver would not take. If that was because its context is gone, the
 * address may be a new block's by now. */
void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state);
/* Forgets a block that is out of the hash table, and returns its charge. */
void cached_discard(struct cache *cache, struct cached *block);

/* contexts.c: the card has got the bytes that were on their way back from this context. */
void cache_settle(struct cache *cache, struct context_cache *local);
