/* Writing as a guest: a closed pipe and a file size limit give an error, and not the signal that
 * would end the program. A reader that stalls gives an error too. */
#pragma once

#include <stddef.h>

/* How long a reader may take nothing before it counts as stalled. */
enum { WRITE_PATIENCE_MS = 2000, WRITE_FOREVER = -1 };

/* Writes all of `text`. Returns zero or the errno, which is EAGAIN after `patience_ms` without
 * progress. A pipe that blocks must be given at most PIPE_BUF bytes. */
int write_quietly(int descriptor, const char *text, size_t length, int patience_ms);

/* Words for an error of write_quietly. */
const char *write_cause(int error);
