/* Writing as a guest: a closed pipe and a file size limit give an error, and not the signal that
 * would end the program. A reader that stalls gives an error too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* How long a reader may take nothing before it counts as stalled. */
enum { WRITE_TIMEOUT_MS = 2000, WRITE_FOREVER = -1 };

/* Takes what open returned, and moves it off 0, 1 and 2: a program whose standard streams are
 * closed must not print into our files. */
int above_standard_streams(int descriptor);

/* A program may close descriptors that it did not open, and get the number again for its data. */
bool same_file(const struct stat *a, const struct stat *b);

/* The number that a path such as /dev/stderr or /dev/fd/3 stands for, or -1. */
int named_descriptor(const char *path);

/* Returns a descriptor, or -1 and errno. Never waits for a reader. `flags` is O_CREAT or zero. */
int open_to_append(const char *path, int flags);

/* Writes all of `text`. Returns zero or the errno, which is EAGAIN after `timeout_ms` without
 * progress. A pipe that blocks must be given at most PIPE_BUF bytes. */
int write_quietly(int descriptor, const char *text, size_t length, int timeout_ms);

/* Words for an error of write_quietly. */
const char *write_cause(int error);
