/* A framework can run out of memory although its data would fit the card, because bytes lie
 * stranded between the blocks of its cache or are held by garbage. It then gets up to that many
 * bytes of host pages, called a cover. Host pages are slow and cannot be shared, so there is no
 * cover for an error that the program may be ready to handle. */
#pragma once

#include "shim/rescue/rescue.h"

/* Whether all the memory that PyTorch has reserved came from its own calls of the driver. If not,
 * one of its pools may use an allocator of the program's, which PyTorch calls under its lock and
 * which may want the GIL. Also false after PyTorch has emptied its cache and until it next reports
 * a tensor; there is nothing to empty then. */
bool cache_has_only_own_segments(void);

/* For the ladder's outer_steps.stranded, on the framework's last try. Returns the bytes that host
 * pages may cover, unused cache plus garbage, and sets `rescue->garbage`. Returns 0 if the data
 * would still not fit, or the program may be ready for the error. `room` is what the card and the
 * limit have left. */
uint64_t cover_bytes(struct rescue *rescue, uint64_t room);

/* The unused bytes in the requesting framework's cache, if they and `room` together could hold this
 * request and all that is already spilled; otherwise 0. */
uint64_t cover_stranded(struct rescue *rescue, uint64_t room);

/* Call once a cover has met the request. Schedules a garbage collection if garbage was covered, and
 * otherwise calls the framework's `defragment`. Logs a warning the first time. */
void cover_finish(const struct series *covered);
