/* System calls that glibc 2.17, the oldest that the wheel runs on, has no function for. */
#pragma once

#include <linux/memfd.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/* getrandom. `bytes` must be at most 256, since a longer read may be cut short. */
static inline bool kernel_random(void *buffer, size_t bytes) {
  return syscall(SYS_getrandom, buffer, bytes, 0) == (long)bytes;
}

/* memfd_create, with close-on-exec. Returns the descriptor, or -1. */
static inline int kernel_memory_file(const char *name) {
  return (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC);
}

static inline bool kernel_is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }
