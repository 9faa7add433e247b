/* The library's dlsym, which swaps the driver's functions for their hooks.
 *
 * glibc takes the scope of RTLD_NEXT and RTLD_DEFAULT from the return address, so every lookup that
 * is not ours *jumps* to the next dlsym. A compiler cannot be made to do that, so the entry is
 * written in assembly. */
#include "shim/base/symbols.h"
#include "shim/frameworks/max.h"
#include "shim/hooks/max.h"
#include "shim/hooks/swap.h"

#include <stddef.h>

typedef void *(*lookup_function)(void *, const char *);

#if defined(__x86_64__)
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
  bool ours = handle != RTLD_NEXT && name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' &&
              name[2] <= 'Z' && hook_find(name) >= 0;
  return ours ? swapping_dlsym : as_function(next_in_chain);
}
