/* Puts a hook in the place of the driver's function that a lookup has found. */
#pragma once

#include <stdbool.h>

/* The number of the hook with this name, or -1. */
int hook_find(const char *name);

/* What to give `caller` in place of the `address` that a lookup has found: the hook for that
 * function, or else `address` itself. A later preload that hooks the same function gets no hook. */
void *hook_swap(void *address, const void *caller);

/* Whether `address` is our own export of hook number `hook`, while the driver is not loaded or
 * lacks that function. The lookup must then fail, as it would bare. */
bool hook_is_hollow(int hook, const void *address);
