#include "shim/dlsym.h"

#include "shim/driver.h"

#include <dlfcn.h>

/* A sanitizer's runtime calls dlsym before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *(*lookup_function)(void *, const char *);

#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#define DLSYM_BODY                                                                                 \
  "push %rdi\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "push %rsi\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "push %rax\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "call dlsym_route\n"                                                                             \
  "pop %rsi\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "pop %rsi\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "pop %rdi\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "jmp *%rax\n"
#elif defined(__aarch64__)
#define FIRST_VERSION "GLIBC_2.17"
#define DLSYM_BODY                                                                                 \
  "hint 34\n" /* bti c */                                                                          \
  "stp x29, x30, [sp, -32]!\n .cfi_def_cfa_offset 32\n .cfi_offset 29, -32\n"                      \
  ".cfi_offset 30, -24\n"                                                                          \
  "stp x0, x1, [sp, 16]\n"                                                                         \
  "bl dlsym_route\n"                                                                               \
  "mov x16, x0\n"                                                                                  \
  "ldp x0, x1, [sp, 16]\n"                                                                         \
  "ldp x29, x30, [sp], 32\n .cfi_restore 29\n .cfi_restore 30\n .cfi_def_cfa_offset 0\n"           \
  "br x16\n"
#else
#error "gpushim supports x86-64 and aarch64"
#endif

__asm__(".pushsection .text\n .globl dlsym\n .type dlsym, %function\n .p2align 4\n"
        "dlsym:\n .cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n .size dlsym, . - dlsym\n"
        ".popsection");

static void *_Atomic in_libc;
static void *_Atomic next_in_chain;

UNCHECKED static lookup_function as_function(void *address) {
  union {
    void *address;
    lookup_function function;
  } both = {address};
  return both.function;
}

/* The result passes through a volatile so that this call is no jump: RTLD_NEXT must mean after us.
 */
UNCHECKED static void *call(void *function, void *handle, const char *name) {
  void *volatile address = as_function(function)(handle, name);
  return address;
}

UNCHECKED void *dlsym_of_libc(void *handle, const char *name) {
  if (!in_libc) in_libc = dlvsym(RTLD_NEXT, "dlsym", FIRST_VERSION);
  return call(in_libc, handle, name);
}

static void *swapping_dlsym(void *handle, const char *name) {
  void *address = call(next_in_chain, handle, name);
  if (!address) return NULL;
  /* Our export must not make it look as if the driver had the function. This lookup fails, and
   * leaves the message for dlerror. */
  if (driver_hook_is_hollow(driver_find_hook(name), address)) return dlsym_of_libc(RTLD_NEXT, name);
  return driver_swap(address, __builtin_return_address(0));
}

/* Chooses where dlsym jumps. */
lookup_function dlsym_route(void *handle, const char *name);
UNCHECKED __attribute__((used)) lookup_function dlsym_route(void *handle, const char *name) {
  if (!next_in_chain) next_in_chain = dlsym_of_libc(RTLD_NEXT, "dlsym");
  bool ours = handle != RTLD_NEXT && name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' &&
              name[2] <= 'Z' && driver_find_hook(name) >= 0;
  return ours ? swapping_dlsym : as_function(next_in_chain);
}
