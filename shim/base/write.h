/* Writes that cannot kill or hang the program. A closed pipe or a file size limit gives an error
 * instead of SIGPIPE or SIGXFSZ, and a reader that stalls gives an error too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* How long a reader may take nothing before it counts as stalled. */
enum { WRITE_TIMEOUT_MS = 2000, WRITE_FOREVER = -1 };

/* Takes the result of open. A descriptor of 0, 1 or 2 is closed, and a higher duplicate returned,
 * so that a program whose standard streams are closed does not print into our files. */
int above_standard_streams(int descriptor);

/* Compares device and inode. Use it to check that a descriptor is still ours: the program may close
 * descriptors that it did not open, and then reuse their numbers. */
bool same_file(const struct stat *a, const struct stat *b);

/* The descriptor that a path such as /dev/stderr or /dev/fd/3 names, or -1. */
int named_descriptor(const char *path);

/* Returns a descriptor, or -1 and errno. Never waits for a reader. `flags` is O_CREAT or zero. */
int open_to_append(const char *path, int flags);

/* Writes all of `text`. Returns zero or the errno, which is EAGAIN after `timeout_ms` without
 * progress. A pipe that blocks must be given at most PIPE_BUF bytes. */
int write_quietly(int descriptor, const char *text, size_t length, int timeout_ms);

/* The message for an error that write_quietly returned. */
const char *write_cause(int error);
