/* Text for the terminal. Unlike the library, the command exits when it runs out of host memory. */
#pragma once

#include "shim/base/log.h"

#include <stdbool.h>
#include <stdint.h>

/* One line on stderr, prefixed and escaped as the library's are. GPUSHIM_LOG does not apply. */
#define say(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)

/* As asprintf, but returns the string, which the caller frees. */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *format(const char *pattern, ...);

/* Replaces control characters with '?', in place. */
char *printable(char *text);

/* The ending of an English plural. */
const char *plural(uint64_t count);

bool is_help(const char *argument);

/* Says that `command` does not take the argument, and returns the exit status for that. */
int refuse_argument(const char *command, const char *argument);
