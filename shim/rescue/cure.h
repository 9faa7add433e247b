/* The cure for a fragmented cache. Where a framework is about to fail although its data fits the
 * card, host pages stand in for the bytes that lie stranded between its blocks, or in garbage. */
#pragma once

#include "shim/rescue/rescue.h"

/* Whether all that PyTorch has reserved came from its own calls of the driver. If not, a memory
 * pool may have an allocator of the program's, which PyTorch calls under its lock and which may
 * want the GIL. Also false from emptying its cache until its next tensor, when there is nothing to
 * empty. */
bool cache_has_only_own_segments(void);

/* outer_steps.stranded, for the framework's last try. */
uint64_t cure_stranded(struct rescue *rescue, uint64_t room);

/* The request has been met that way. Keeps the framework from stranding more, and says so once. */
void cure_finish(const struct series *cured);
