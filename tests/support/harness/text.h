/* What programs print and write, as text. Results last until the run ends. */
#pragma once

#include "tests/support/harness/case.h"

const char *contents_at(const char *where, const char *path);
#define contents_of(path) contents_at(HERE, path)
/* How many files match a shell pattern. */
size_t files_like(const char *pattern);
__attribute__((format(printf, 1, 2))) char *formatted(const char *format, ...);

/* Runs a program that must end with `status`, and returns its stdout and stderr together. */
const char *output_at(const char *where, int status, const char *const *arguments);
#define output_of(status, ...) output_at(HERE, status, (const char *[]){__VA_ARGS__, NULL})
/* The arguments that run a HELPER case. */
#define HELPER_COMMAND(name) own_path(), name

size_t occurrences(const char *text, const char *part);
/* The text that follows `part`, which must be there. */
const char *after_at(const char *where, const char *text, const char *part);
#define after(text, part) after_at(HERE, text, part)
#define HOLDS(text, part) (void)after(text, part)
/* The first number in JSON text that has this key. */
uint64_t number_at(const char *where, const char *text, const char *key);
#define number_in(text, key) number_at(HERE, text, key)
