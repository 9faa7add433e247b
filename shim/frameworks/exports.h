/* Finds a function or variable in the dynamic symbol tables of the loaded objects. Unlike dlsym it
 * sees objects loaded with RTLD_LOCAL, waits for no other thread's constructors and leaves dlerror
 * alone, so any lock may be held. */
#pragma once

#include <stdbool.h>

/* The first definition in an object that was loaded after gpushim, or null. */
void *export_after_ours(const char *name);

/* In the object that contains `address`: the GOT slot of the first function imported through the
 * PLT whose name starts with `prefix`, or null. */
void **import_slot(const void *address, const char *prefix);

/* Stores `function` in a slot from import_slot, which redirects the calls of that object only.
 * False if the slot cannot be written. */
bool import_replace(void **slot, void *function);
