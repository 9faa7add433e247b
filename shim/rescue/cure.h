/* The cure for a fragmented cache. Where a framework is about to fail although its data fits the
 * card, host pages stand in for the bytes that lie stranded between its blocks. */
#pragma once

#include "shim/rescue/rescue.h"

/* outer_steps.stranded, for the framework's last try. */
uint64_t cure_stranded(struct rescue *rescue, uint64_t room);

/* The request has been met that way. Keeps the framework from stranding more, and says so once. */
void cure_finish(const struct series *cured);
