/* Puts a hook in the place of the driver's function that a lookup has found. */
#pragma once

#include <stdbool.h>

/* The number of the hook with this name, or -1. */
int hook_find(const char *name);

/* The address to give `caller` for one that a lookup has found: its hook, or else the same. */
void *hook_swap(void *address, const void *caller);

/* Whether `address` is that hook, and stands for a function that is not there. */
bool hook_is_hollow(int hook, const void *address);
