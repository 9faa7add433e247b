/* The hooks for cuGetProcAddress. The driver answers first, and the address in its answer is
 * swapped for a hook. Going by address gets every version and _ptsz twin right, and leaves an
 * unknown version alone. */
#include "shim/hooks/lookup.h"

#include "shim/base/scope.h"
#include "shim/base/symbols.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/swap.h"

#include <stdio.h>

enum { NAME_MAX_BYTES = 128 };

typedef CUresult resolver(const char *, void **, int, cuuint64_t, void *);

static void *resolve(resolver *function, const char *name, int version, cuuint64_t flags) {
  void *address = NULL;
  return function(name, &address, version, flags, NULL) == CUDA_SUCCESS ? address : NULL;
}

/* An entry point is known if the driver would give it to a program of the newest known version. */
static void note_if_unknown(resolver *function, const char *name, int version, cuuint64_t flags) {
  static char cause[2 * NAME_MAX_BYTES];
  static atomic_bool has_cause;
  void *address = resolve(function, name, version, flags);
  if (!address || address == resolve(function, name, NEWEST_DRIVER, flags) ||
      atomic_exchange(&has_cause, true))
    return;
  (void)snprintf(cause, sizeof cause,
                 "the program has looked up a %.100s that is newer than gpushim", name);
  blind_stop_moving(cause);
}

static void note_symbol_of(void *library, const char *symbol) {
  resolver *function = NULL;
  CUresult (*get_version)(int *) = NULL;
  void *found[] = {dlsym_of_libc(library, "cuGetProcAddress_v2"),
                   dlsym_of_libc(library, "cuDriverGetVersion")};
  memcpy((void *)&function, (const void *)&found[0], sizeof function);
  memcpy((void *)&get_version, (const void *)&found[1], sizeof get_version);
  int version = 0;
  if (!function || !get_version || get_version(&version) != CUDA_SUCCESS ||
      version <= NEWEST_DRIVER)
    return;
  char name[NAME_MAX_BYTES];
  (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(symbol, "_"), symbol);
  cuuint64_t flags = strstr(symbol, "_pt") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                           : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
  if (dlsym_of_libc(library, symbol) == resolve(function, name, version, flags))
    note_if_unknown(function, name, version, flags);
}

void lookup_note_symbol(const char *symbol) {
  KEEP_ERRNO;
  void *library =
      shim_state == SHIM_PASSIVE ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  note_symbol_of(library, symbol);
  dlclose(library);
}

static void *answer(const char *name, void *address, int version, cuuint64_t flags,
                    const void *caller) {
  if (version > NEWEST_DRIVER && shim_is_active())
    note_if_unknown(driver_itself.cuGetProcAddress_v2, name, version, flags);
  return hook_swap(address, caller);
}

CUresult hook_cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
  CUresult result = driver()->cuGetProcAddress(name, address, version, flags);
  if (result == CUDA_SUCCESS && address)
    *address = answer(name, *address, version, flags, __builtin_return_address(0));
  return result;
}

CUresult hook_cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                                  void *status) {
  CUresult result = driver()->cuGetProcAddress_v2(name, address, version, flags, status);
  if (result == CUDA_SUCCESS && address)
    *address = answer(name, *address, version, flags, __builtin_return_address(0));
  return result;
}
