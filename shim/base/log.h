/* The library's messages. Each is one line, prefixed "gpushim: " and sent in one write, so lines of
 * different threads and processes do not mix.
 *
 * Logging takes no lock, keeps errno, raises no signal and holds no descriptor between lines.
 * Lines are dropped while the reader of stderr is stalled: see write.h. */
#pragma once

#include <stdbool.h>

/* The longest line, in bytes. A longer one is cut and ends in "...". */
#define LOG_LINE_MAX 1024

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* Call before other threads log. Until then, warnings and errors go to stderr.
 *
 * `pattern` names a file (see paths.h), or is empty for stderr. The first line creates the file; if
 * a line cannot be appended, one warning says why and stderr takes over. */
void log_configure(enum log_level level, const char *pattern);

/* For the `gpushim` command, where blocking holds up no user's program: from now on, a line waits
 * without a deadline for a slow reader, such as `less`. */
void log_wait_forever(void);

bool log_enabled(enum log_level level);

/* Control characters in the result are escaped, newlines too. */
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
