/* Blind spots: ways in which work can use a page without the pool's knowledge. After the first
 * blind spot, no page goes away again. If work can even be queued without passing the gate, there
 * can be no pause either, so no page moves at all. */
#pragma once

#include "shim/cuda/device.h"

/* A cause for blind_keep_mapped: managed memory is never searched for pointers. */
#define MANAGED_MEMORY "the program has managed memory, which may hold pointers"

/* Whether a new pool must keep every page mapped, because of a blind spot or GPUSHIM_PAGING=mapped.
 * May take the loader's lock. */
bool work_needs_mapped_pages(void);
/* Whether work can be queued without passing the gate. Looks through the loaded libraries for those
 * that do, such as OptiX, and so takes the loader's lock. */
bool work_can_pass_unseen(void);

/* Whether work is already known to pass the gate unseen. Looks at no library, and takes no lock. */
bool blind_has_stopped_moving(void);

/* Whether any pool may unmap a page, so that pointers must be searched for. */
bool blind_may_unmap(void);

/* Call before unseen work can run: blind_keep_mapped maps every page for good, and
 * blind_stop_moving also rules out pauses. The first `cause` is kept and logged, so the string must
 * never be freed. Both can wait, and may be called before the library has started. */
CUresult blind_keep_mapped(const char *cause);
void blind_stop_moving(const char *cause);

/* Call before work is queued. Looks at the loaded libraries if there may be new ones, and after a
 * blind spot maps the pages that are still away. With neither to do, it takes a few ns. */
CUresult blind_check(void);

/* A library is about to be loaded by this name, which may be null. */
void blind_note_library(const char *name);
/* Code at `caller` is querying a pointer. If that code is cuFile's, the thread's next blind_check
 * looks again at whether cuFile is in use. */
void blind_note_asker(const void *caller);
