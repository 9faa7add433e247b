#include "shim/options/values.h"

#include "shim/base/clock.h"

#include <string.h>

#define MILLION UINT64_C(1000000)
#define DAY (86400 * CLOCK_SECOND)
#define LONGEST_DURATION (36525 * DAY)

/* A bare number below this was surely meant as megabytes or gigabytes. */
#define SMALLEST_BARE_SIZE (UINT64_C(1) << 20)

struct unit {
  const char *names;
  uint64_t scale;
};

/* Kept as digits until the unit is known, so that "1.5G" is exact. */
struct number {
  struct substring whole, fraction;
};

static const struct unit time_units[] = {
    {"ns", 1},
    {"us|usec|\u00b5s|\u03bcs", 1000},
    {"ms|msec|millisecond|milliseconds", MILLION},
    {"s|sec|secs|second|seconds", CLOCK_SECOND},
    {"m|min|mins|minute|minutes", 60 * CLOCK_SECOND},
    {"h|hr|hrs|hour|hours", 3600 * CLOCK_SECOND},
    {"d|day|days", DAY},
    {NULL, 0},
};

static const struct unit size_units[] = {
    {"b|byte|bytes", 1},
    {"k|kb|ki|kib", UINT64_C(1) << 10},
    {"m|mb|mi|mib", UINT64_C(1) << 20},
    {"g|gb|gi|gib", UINT64_C(1) << 30},
    {"t|tb|ti|tib", UINT64_C(1) << 40},
    {NULL, 0},
};

/* Text pasted from a document brings no-break spaces, byte order marks and curly quotes. */
static const char *const blanks[] = {" ", "\t", "\r", "\n", "\u00a0", "\u202f", "\ufeff", NULL};
static const char *const quotes[] = {"\"", "'", "\u201c", "\u201d", "\u2018", "\u2019", NULL};

static const char too_long[] = "it is longer than 128 bytes";
_Static_assert(VALUE_MAX == 128, "the message states the limit");

static bool is_too_long(const char *text) { return strnlen(text, VALUE_MAX + 1) > VALUE_MAX; }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }

char value_lower(char c) { return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c); }

static struct substring take(struct substring *text, size_t length) {
  struct substring taken = {text->start, length};
  text->start += length;
  text->length -= length;
  return taken;
}

static bool take_char(struct substring *text, char c) {
  if (text->length == 0 || *text->start != c) return false;
  take(text, 1);
  return true;
}

static struct substring take_digits(struct substring *text) {
  size_t length = 0;
  while (length < text->length && is_digit(text->start[length])) length++;
  return take(text, length);
}

static bool strip_first(struct substring *text, const char *const *marks) {
  for (; *marks; marks++) {
    size_t length = strlen(*marks);
    if (length > text->length || memcmp(text->start, *marks, length) != 0) continue;
    take(text, length);
    return true;
  }
  return false;
}

static bool strip_last(struct substring *text, const char *const *marks) {
  for (; *marks; marks++) {
    size_t length = strlen(*marks);
    if (length > text->length || memcmp(text->start + text->length - length, *marks, length) != 0)
      continue;
    text->length -= length;
    return true;
  }
  return false;
}

static struct substring strip_blanks(struct substring text) {
  while (strip_first(&text, blanks) || strip_last(&text, blanks)) continue;
  return text;
}

struct substring value_trim(const char *text) {
  struct substring outer = {text, strlen(text)};
  for (;;) {
    outer = strip_blanks(outer);
    struct substring inner = outer;
    if (!strip_first(&inner, quotes) || !strip_last(&inner, quotes)) return outer;
    outer = inner;
  }
}

/* `names` is in lower case, with '|' between spellings. */
static bool is_one_of(struct substring word, const char *names) {
  for (;;) {
    size_t length = strcspn(names, "|");
    size_t same = 0;
    while (same < length && same < word.length && value_lower(word.start[same]) == names[same])
      same++;
    if (same == length && same == word.length) return true;
    if (!names[length]) return false;
    names += length + 1;
  }
}

/* Zero for a word that is no unit. */
static uint64_t scale_of(struct substring word, const struct unit *units) {
  while (units->names && !is_one_of(word, units->names)) units++;
  return units->scale;
}

static const char *take_number(struct substring *text, struct number *number) {
  if (take_char(text, '-')) return "it is negative";
  take_char(text, '+');
  number->whole = take_digits(text);
  number->fraction = take_char(text, '.') ? take_digits(text) : take(text, 0);
  if (take_char(text, ','))
    return "a comma is ambiguous (write decimals with a point, and no separators)";
  if (number->whole.length + number->fraction.length == 0) return "it is not a number";
  if (take_char(text, '.')) return "it has two decimal points";
  return NULL;
}

/* The text up to the next number, without blanks. */
static struct substring take_unit(struct substring *text) {
  size_t length = 0;
  while (length < text->length && !is_digit(text->start[length])) length++;
  return strip_blanks(take(text, length));
}

/* Rounds down; false on overflow. */
static bool multiply(struct number number, uint64_t scale, uint64_t *product) {
  uint64_t whole = 0;
  for (size_t i = 0; i < number.whole.length; i++) {
    if (__builtin_mul_overflow(whole, 10, &whole) ||
        __builtin_add_overflow(whole, number.whole.start[i] - '0', &whole))
      return false;
  }
  uint64_t part = 0;
  for (size_t i = number.fraction.length; i-- > 0;)
    part = ((uint64_t)(number.fraction.start[i] - '0') * scale + part) / 10;
  return !__builtin_mul_overflow(whole, scale, &whole) &&
         !__builtin_add_overflow(whole, part, product);
}

const char *value_choice(const char *text, const char *const *names, unsigned *index) {
  if (is_too_long(text)) return too_long;
  struct substring word = value_trim(text);
  for (unsigned i = 0; names[i]; i++) {
    if (!is_one_of(word, names[i])) continue;
    *index = i;
    return NULL;
  }
  return "there is no such choice";
}

/* One number with its unit. Units must get smaller: `previous` is the last one's scale, or zero. */
static const char *take_time(struct substring *text, uint64_t *previous, uint64_t *ns) {
  struct number number;
  const char *cause = take_number(text, &number);
  if (cause) return cause;
  struct substring unit = take_unit(text);
  if (unit.length == 0 && (*previous || text->length)) return "a number has no unit";
  uint64_t scale = unit.length ? scale_of(unit, time_units) : CLOCK_SECOND;
  if (!scale) return "its unit is unknown";
  if (*previous && scale >= *previous) return "its units do not go from large to small";
  *previous = scale;
  if (!multiply(number, scale, ns)) *ns = UINT64_MAX;
  return NULL;
}

const char *value_duration(const char *text, bool may_be_never, uint64_t *ns) {
  if (is_too_long(text)) return too_long;
  struct substring rest = value_trim(text);
  if (is_one_of(rest, "never|forever|inf|infinity")) {
    if (!may_be_never) return "this wait must have a deadline";
    *ns = DURATION_NEVER;
    return NULL;
  }
  uint64_t total = 0;
  uint64_t previous = 0;
  do {
    uint64_t term = 0;
    const char *cause = take_time(&rest, &previous, &term);
    if (cause) return cause;
    if (term > LONGEST_DURATION - total) return "it is longer than 100 years";
    total += term;
  } while (rest.length);
  *ns = total;
  return NULL;
}

static const char *share_of(struct number percent, struct amount *amount) {
  uint64_t share = 0;
  if (!multiply(percent, MILLION / 100, &share) || share > MILLION) return "it is over 100%";
  *amount = (struct amount){.value = share, .is_share = true};
  return NULL;
}

static const char *size_of(struct number number, struct substring unit, struct amount *amount) {
  uint64_t scale = unit.length ? scale_of(unit, size_units) : 1;
  if (!scale) return "its unit is unknown";
  uint64_t bytes = 0;
  if (!multiply(number, scale, &bytes)) return "it is too large (it overflows 64 bits)";
  if (unit.length == 0 && bytes < SMALLEST_BARE_SIZE && (bytes || number.fraction.length))
    return "so small a number needs a unit, or it would mean bytes";
  *amount = (struct amount){.value = bytes};
  return NULL;
}

const char *value_amount(const char *text, struct amount *amount) {
  if (is_too_long(text)) return too_long;
  struct substring rest = value_trim(text);
  if (is_one_of(rest, "none|off")) {
    *amount = (struct amount){0};
    return NULL;
  }
  struct number number;
  const char *cause = take_number(&rest, &number);
  if (cause) return cause;
  struct substring unit = strip_blanks(rest);
  return is_one_of(unit, "%") ? share_of(number, amount) : size_of(number, unit, amount);
}

uint64_t amount_bytes(struct amount amount, uint64_t whole) {
  if (!amount.is_share) return amount.value;
  return whole / MILLION * amount.value + whole % MILLION * amount.value / MILLION;
}
