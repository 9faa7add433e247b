/* Finds a function or variable in the tables of the loaded objects. Unlike dlsym it sees every
 * scope, waits for no other thread's constructors and leaves dlerror alone, so any lock may be
 * held. */
#pragma once

#include <stdbool.h>

/* The first definition in an object that was loaded after gpushim, or null. */
void *export_after_ours(const char *name);

/* Where the object around `address` keeps the first function that it calls through its linkage
 * table and whose name starts so, or null. */
void **import_slot(const void *address, const char *prefix);

/* Has that object alone call another function. False if the slot cannot be written. */
bool import_replace(void **slot, void *function);
