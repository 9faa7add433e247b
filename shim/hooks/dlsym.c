/* The library's dlsym, which swaps the driver's functions for their hooks.
 *
 * glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from the return address. So for a lookup that
 * needs no swap, this jumps to the next dlsym and does not call it. */
#include "shim/base/symbols.h"
#include "shim/frameworks/max.h"
#include "shim/hooks/jump.h"
#include "shim/hooks/lookup.h"
#include "shim/hooks/max.h"
#include "shim/hooks/swap.h"

#include <stddef.h>

typedef void *(*lookup_function)(void *, const char *);

DEFINE_JUMP(dlsym, dlsym_route);

static void *_Atomic next_in_chain;

UNCHECKED static lookup_function as_function(void *address) {
  union {
    void *address;
    lookup_function function;
  } both = {address};
  return both.function;
}

static void *swapping_dlsym(void *handle, const char *name) {
  void *address = dlsym_through(next_in_chain, handle, name);
  if (!address) return NULL;
  /* Our export must not make it look as if the driver had the function. This lookup fails, and
   * leaves the message for dlerror. */
  if (hook_is_hollow(hook_find(name), address)) return dlsym_of_libc(RTLD_NEXT, name);
  return hook_swap(address, __builtin_return_address(0));
}

static void *max_dlsym(void *handle, const char *name) {
  void *address = dlsym_through(next_in_chain, handle, name);
  if (!address) return NULL;
  address = max_swap(address, __builtin_return_address(0));
  return address ? address : dlsym_of_libc(RTLD_NEXT, name); /* fails, with a message */
}

/* Chooses where dlsym jumps. */
lookup_function dlsym_route(void *handle, const char *name);
UNCHECKED __attribute__((used)) lookup_function dlsym_route(void *handle, const char *name) {
  if (!next_in_chain) next_in_chain = dlsym_of_libc(RTLD_NEXT, "dlsym");
  if (handle != RTLD_NEXT && name && name[0] == 'A' && !strcmp(name, MAX_CREATE_BUFFER))
    return max_dlsym;
  if (!name || name[0] != 'c' || name[1] != 'u' || name[2] < 'A' || name[2] > 'Z')
    return as_function(next_in_chain);
  bool is_hooked = hook_find(name) >= 0;
  if (!is_hooked) lookup_note_symbol(name);
  return is_hooked && handle != RTLD_NEXT ? swapping_dlsym : as_function(next_in_chain);
}
