/* Blind spots: ways in which work can use a page without the pool's knowledge. After the first, no
 * page is ever unmapped again. Where work can even be queued past the gate, there is no pause
 * either, so nothing moves. */
#pragma once

#include "shim/cuda/device.h"

/* No search covers it. */
#define MANAGED_MEMORY "the program has managed memory, which may hold pointers"

/* For a pool that is being made. Like the next, it takes the loader's lock. */
bool work_needs_mapped_pages(void);
bool work_can_pass_unseen(void);

/* Whether the second has been found true. */
bool blind_has_stopped_moving(void);

/* Whether any pool may unmap a page, so that pointers must be searched for. */
bool blind_may_unmap(void);

/* Before the unseen work can run. The first cause is logged, and must last. These two can wait, and
 * may be called before the library has started. */
CUresult blind_keep_mapped(const char *cause);
void blind_stop_moving(const char *cause);

/* Before work or an allocation: looks at the libraries if there may be new ones, and maps the pages
 * that an earlier failure has left away. Otherwise it takes a few ns. */
CUresult blind_check(void);

/* A library is about to be loaded by this name, which may be null. */
void blind_note_library(const char *name);
/* Code at this address asks the driver about a pointer. */
void blind_note_asker(const void *caller);
