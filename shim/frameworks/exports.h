/* Finds a function or variable in the tables of the loaded objects. Unlike dlsym it sees every
 * scope, waits for no other thread's constructors and leaves dlerror alone, so any lock may be
 * held. */
#pragma once

/* The first definition in an object that was loaded after gpushim, or null. */
void *export_after_ours(const char *name);
