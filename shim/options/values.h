/* Parsers for option values as people type them: any letter case, blanks, quotes, a trailing CR.
 *
 * Each parser returns null and stores its result, or returns why the value is bad (a static string)
 * and stores nothing. None allocates or depends on the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The longest choice, duration or amount, in bytes, with its blanks and quotes. */
#define VALUE_MAX 128

#define DURATION_NEVER UINT64_MAX

struct substring {
  const char *start;
  size_t length;
};

/* A size, or a share of a whole that is known only later. All zero means none. */
struct amount {
  uint64_t value; /* bytes, or millionths of the whole if is_share */
  bool is_share;
  bool is_auto; /* "auto"; the other fields are then zero */
};

/* The text without the blanks and the pairs of quotes around it. */
struct substring value_trim(const char *text);

/* Folds ASCII only: in a Turkish locale, tolower('I') is not 'i'. */
char value_lower(char c);

/* `names` ends with null, and is in lower case. An entry may list several spellings:
 * "warn|warning". */
const char *value_choice(const char *text, const char *const *names, unsigned *index);

/* "500ms", "2 s", "1m30s"; a bare number is seconds. At most 100 years, so adding the result to a
 * clock reading cannot overflow. "never" gives DURATION_NEVER if `may_be_never`. */
const char *value_duration(const char *text, bool may_be_never, uint64_t *ns);

/* "8G", "1.5 GiB", "8589934592", "50%", "0" or "none". Units are powers of 1024. */
const char *value_amount(const char *text, struct amount *amount);

/* The amount in bytes, rounded down. `whole` is the number of bytes that 100% stands for. */
uint64_t amount_bytes(struct amount amount, uint64_t whole);
