/* The library's dlsym, which swaps the driver's functions for their hooks.
 *
 * glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from the return address, so every lookup that
 * is not ours *jumps* to the next dlsym. A compiler cannot be made to do that, so the entry is
 * written in assembly. */
#pragma once

#include <dlfcn.h>

/* For the library's own lookups, past any other preload's dlsym. */
void *dlsym_of_libc(void *handle, const char *name);

/* The program must not find an error of ours. glibc frees the message at the call after it. */
static inline void dlerror_clear(void) {
  while (dlerror()) continue;
}
