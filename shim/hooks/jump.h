/* Exports that leave their caller's return address in place, by which glibc's loader tells who is
 * calling. A compiler cannot be made to do that, so they are written in assembly. */
#pragma once

/* Defines the exported function `name`. It calls `route` with its first three arguments, and then
 * jumps, with the same arguments, to the address that `route` returns. */
#define DEFINE_JUMP(name, route)                                                                   \
  __asm__(".pushsection .text\n .globl " #name "\n .type " #name                                   \
          ", %function\n .p2align 4\n" #name                                                       \
          ":\n .cfi_startproc\n" JUMP_BODY(route) ".cfi_endproc\n .size " #name ", . - " #name     \
                                                  "\n.popsection")

#if defined(__x86_64__)
#define JUMP_BODY(route)                                                                           \
  "push %rdi\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "push %rsi\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "push %rdx\n .cfi_adjust_cfa_offset 8\n"                                                         \
  "call " #route "\n"                                                                              \
  "pop %rdx\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "pop %rsi\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "pop %rdi\n .cfi_adjust_cfa_offset -8\n"                                                         \
  "jmp *%rax\n"
#elif defined(__aarch64__)
#define JUMP_BODY(route)                                                                           \
  "hint 34\n" /* bti c */                                                                          \
  "stp x29, x30, [sp, -48]!\n .cfi_def_cfa_offset 48\n .cfi_offset 29, -48\n"                      \
  ".cfi_offset 30, -40\n"                                                                          \
  "stp x0, x1, [sp, 16]\n"                                                                         \
  "str x2, [sp, 32]\n"                                                                             \
  "bl " #route "\n"                                                                                \
  "mov x16, x0\n"                                                                                  \
  "ldp x0, x1, [sp, 16]\n"                                                                         \
  "ldr x2, [sp, 32]\n"                                                                             \
  "ldp x29, x30, [sp], 48\n .cfi_restore 29\n .cfi_restore 30\n .cfi_def_cfa_offset 0\n"           \
  "br x16\n"
#else
#error "gpushim supports x86-64 and aarch64"
#endif
