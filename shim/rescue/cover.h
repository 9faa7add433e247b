/* A framework can run out of memory although its data would fit the card, because bytes lie
 * stranded between its blocks or are held by garbage. It then gets as many bytes of host pages, as
 * cover. Those are slow and cannot be shared, so there is none for an error that the program may be
 * ready to handle. */
#pragma once

#include "shim/rescue/rescue.h"

/* Whether all that PyTorch has reserved came from its own calls of the driver. If not, a memory
 * pool may have an allocator of the program's, which PyTorch calls under its lock and which may
 * want the GIL. Also false from emptying its cache until its next tensor, when there is nothing to
 * empty. */
bool cache_has_only_own_segments(void);

/* outer_steps.stranded, for the framework's last try. */
uint64_t cover_bytes(struct rescue *rescue, uint64_t room);

/* What lies unused in the cache of the framework that asks, if its data and this request would fit
 * in that and `room`; otherwise 0. */
uint64_t cover_stranded(struct rescue *rescue, uint64_t room);

/* The request has been met that way. Keeps the framework from stranding more, and says so once. */
void cover_finish(const struct series *covered);
