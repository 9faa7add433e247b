#include "shim/options/options.h"

#include "pool/pool.h"
#include "shim/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIELD(name) offsetof(struct options, name)

/* How much of a user's value or name is quoted or compared, in bytes. */
#define SHOWN_MAX 80

static const char *const modes[] = {"pool", "fit", "rescue", "off|0|false|no|none", NULL};
static const char *const frees[] = {"sync", "async", NULL};
static const char *const fills[] = {"off|false|no|none", "zero|zeros", "poison", NULL};
static const char *const pagings[] = {"auto", "mapped", NULL};
static const char *const toggles[] = {"off|0|false|no|none", "on|1|true|yes", NULL};
static const char *const stacks[] = {"off|0|false|no|none", "on|1|true|yes", "auto", NULL};
static const char *const levels[] = {
    "off|0|false|no|none", "error", "warn|warning", "info", "debug", NULL};

const struct option_row option_table[] = {
    {"GPUSHIM_MODE", OPTION_CHOICE, FIELD(mode), modes, "pool",
     "Pool memory and rescue failed calls, also fit a job that is too large, only rescue, or do "
     "nothing"},
    {"GPUSHIM_FREE", OPTION_CHOICE, FIELD(free), frees, "sync",
     "Whether cudaFree waits for the device"},
    {"GPUSHIM_DRAIN_TIMEOUT", OPTION_DURATION, FIELD(drain_timeout), NULL, "30s",
     "Longest wait for pending frees before an allocation fails"},
    {"GPUSHIM_IDLE", OPTION_DURATION_OR_NEVER, FIELD(idle), NULL, "2s",
     "How long unused memory is kept before it goes back to the driver"},
    {"GPUSHIM_FILL", OPTION_CHOICE, FIELD(fill), fills, "off",
     "What to write into every block that is handed out"},
    {"GPUSHIM_FLUSH", OPTION_CHOICE, FIELD(flush), toggles, "on",
     "Whether to ask PyTorch, CuPy, Numba and reclaim callbacks to empty their caches"},
    {"GPUSHIM_LIMIT", OPTION_AMOUNT, FIELD(limit), NULL, "none",
     "Device memory that this process may use on each card"},
    {"GPUSHIM_CARD", OPTION_SIZE, FIELD(card), NULL, "none",
     "Size of the card that programs see, larger than the real one; it implies fit"},
    {"GPUSHIM_WAIT", OPTION_DURATION, FIELD(wait), NULL, "0",
     "Longest wait for other processes to free memory"},
    {"GPUSHIM_SLEEP_AFTER", OPTION_DURATION_OR_NEVER, FIELD(sleep_after), NULL, "never",
     "How long a process may be idle before it leaves the card by itself; without fit, only its "
     "caches do"},
    {"GPUSHIM_SPILL", OPTION_AMOUNT_OR_AUTO, FIELD(spill), NULL, "auto",
     "Host memory to use for what does not fit on a card; a percentage is of the card, and auto "
     "leaves it to the mode"},
    {"GPUSHIM_PAGING", OPTION_CHOICE, FIELD(paging), pagings, "auto",
     "Whether fit may unmap the pages that no call needs; mapped is slower, and for a program that "
     "disguises its pointers"},
    {"GPUSHIM_LOG", OPTION_CHOICE, FIELD(log), levels, "warn", "How much to log"},
    {"GPUSHIM_LOG_FILE", OPTION_PATH, FIELD(log_file), NULL, "",
     "File to append the log to, instead of stderr"},
    {"GPUSHIM_STATS", OPTION_PATH, FIELD(stats), NULL, "",
     "File to write statistics to, as JSON, at exit and when memory runs out"},
    {"GPUSHIM_TRACE", OPTION_PATH, FIELD(trace), NULL, "",
     "File to write a trace to, for gpushim report or Perfetto"},
    {"GPUSHIM_TRACE_MAX", OPTION_AMOUNT, FIELD(trace_max), NULL, "1G",
     "Size at which the trace stops"},
    {"GPUSHIM_STACKS", OPTION_CHOICE, FIELD(stacks), stacks, "auto",
     "Whether to record which line or function holds memory; auto lists functions in a trace"},
    {"GPUSHIM_DIR", OPTION_PATH, FIELD(dir), NULL, "",
     "Folder for the records that this user's processes share, instead of the runtime folder"},
};
const size_t option_count = sizeof option_table / sizeof *option_table;

struct options options;

_Static_assert(sizeof(enum mode) == sizeof(unsigned), "choices are stored as unsigned");

static struct option_text list_choices(const char *const *names) {
  struct option_text list = {""};
  for (size_t i = 0; names[i]; i++) {
    const char *separator = names[i + 1] ? ", " : " or ";
    APPEND(list.text, "%s%.*s", i ? separator : "", (int)strcspn(names[i], "|"), names[i]);
  }
  return list;
}

struct option_text option_forms(const struct option_row *row) {
  switch (row->type) {
  case OPTION_DURATION:
    return (struct option_text){"a time such as 500ms, 2s or 1m"};
  case OPTION_DURATION_OR_NEVER:
    return (struct option_text){"a time such as 500ms, 2s or 1m, or never"};
  case OPTION_SIZE:
    return (struct option_text){"a size such as 96G"};
  case OPTION_AMOUNT:
    return (struct option_text){"a size such as 512M or 1.5G, or a percentage such as 50%"};
  case OPTION_AMOUNT_OR_AUTO:
    return (struct option_text){"a size such as 512M or 1.5G, a percentage such as 50%, or auto"};
  case OPTION_PATH:
    return (struct option_text){"a path, which may contain %p, %h and %q{VAR}"};
  case OPTION_CHOICE:
    break;
  }
  return list_choices(row->choices);
}

static const char *store_path(const char *value, char *field) {
  /* One byte more than a pattern may have, so that path_check sees a long one as such. */
  char pattern[PATH_PATTERN_MAX + 2] = "";
  struct substring path = value_trim(value);
  memcpy(pattern, path.start, path.length < sizeof pattern ? path.length : sizeof pattern - 1);
  const char *cause = path_check(pattern);
  if (!cause) memcpy(field, pattern, PATH_PATTERN_MAX + 1);
  return cause;
}

static const char *store_amount_or_auto(const char *value, struct amount *amount) {
  unsigned index = 0;
  if (value_choice(value, (const char *const[]){"auto", NULL}, &index))
    return value_amount(value, amount);
  *amount = (struct amount){.is_auto = true};
  return NULL;
}

static const char *store_size(const char *value, uint64_t *bytes) {
  struct amount amount = {0};
  const char *cause = value_amount(value, &amount);
  if (!cause && amount.is_share) cause = "it cannot be a percentage";
  if (!cause) *bytes = amount.value;
  return cause;
}

static const char *store(const struct option_row *row, const char *value, struct options *into) {
  void *field = (char *)into + row->offset;
  switch (row->type) {
  case OPTION_DURATION:
  case OPTION_DURATION_OR_NEVER:
    return value_duration(value, row->type == OPTION_DURATION_OR_NEVER, field);
  case OPTION_SIZE:
    return store_size(value, field);
  case OPTION_AMOUNT:
    return value_amount(value, field);
  case OPTION_AMOUNT_OR_AUTO:
    return store_amount_or_auto(value, field);
  case OPTION_PATH:
    return store_path(value, field);
  case OPTION_CHOICE:
    break;
  }
  unsigned index = 0;
  const char *cause = value_choice(value, row->choices, &index);
  if (!cause) memcpy(field, &index, sizeof index);
  return cause;
}

bool option_parse(const struct option_row *row, const char *value, struct options *into,
                  struct option_text *complaint) {
  const char *cause = store(row, value_trim(value).length ? value : row->default_value, into);
  if (!cause) return true;
  bool is_cut = strnlen(value, SHOWN_MAX + 1) > SHOWN_MAX;
  (void)snprintf(complaint->text, sizeof complaint->text,
                 "\"%.*s%s\" is not valid: %s; expected %.200s", SHOWN_MAX, value,
                 is_cut ? "..." : "", cause, option_forms(row).text);
  return false;
}

bool option_is_mistaken_for_switch(const struct option_row *row, const struct options *values,
                                   struct option_text *warning) {
  const char *path = (const char *)values + row->offset;
  unsigned toggle = 0;
  if (row->type != OPTION_PATH || value_choice(path, toggles, &toggle)) return false;
  const char *kind = row->offset == FIELD(dir) ? "folder" : "file";
  (void)snprintf(warning->text, sizeof warning->text,
                 "%s is a path and not a switch, so it names the %s \"%.16s\"; %s", row->name, kind,
                 path, toggle == TOGGLE_ON ? "give it the name that you want" : "unset it instead");
  return true;
}

enum { MISSING = 1, WRONG = 3 };

/* Levenshtein's distance, except that letters missing from the typed name cost less than
 * wrong letters: GPUSHIM_TIMEOUT and GPUSHIM_DRAIN are both nearest to GPUSHIM_DRAIN_TIMEOUT. */
static size_t distance(struct substring typed, const char *name) {
  size_t length = lesser(typed.length, SHOWN_MAX);
  size_t costs[SHOWN_MAX + 1];
  for (size_t i = 0; i <= length; i++) costs[i] = i * WRONG;
  for (; *name; name++) {
    size_t diagonal = costs[0];
    costs[0] += MISSING;
    for (size_t i = 1; i <= length; i++) {
      bool same = value_lower(typed.start[i - 1]) == value_lower(*name);
      size_t cost = lesser(diagonal + (same ? 0 : WRONG), costs[i - 1] + WRONG);
      diagonal = costs[i];
      costs[i] = lesser(cost, costs[i] + MISSING);
    }
  }
  return costs[length];
}

/* A real name with words added, such as GPUSHIM_LOG_LEVEL, ranks just behind a single slip. */
static size_t rank(struct substring typed, const char *name) {
  struct substring start = {typed.start, strlen(name)};
  if (start.length < typed.length && typed.start[start.length] == '_' && !distance(start, name))
    return WRONG + MISSING;
  return distance(typed, name);
}

const struct option_row *option_nearest(struct substring name) {
  const struct option_row *nearest = option_table;
  for (size_t i = 1; i < option_count; i++)
    if (rank(name, option_table[i].name) < rank(name, nearest->name)) nearest = &option_table[i];
  return nearest;
}

static bool has_our_prefix(const char *entry) {
  for (const char *prefix = "gpushim_"; *prefix; prefix++)
    if (value_lower(*entry++) != *prefix) return false;
  return true;
}

static void report_unknown_names(void) {
  for (char **entry = environ; entry && *entry; entry++) {
    if (!has_our_prefix(*entry)) continue;
    struct substring name = {*entry, strcspn(*entry, "=")};
    const char *nearest = option_nearest(name)->name;
    if (strlen(nearest) == name.length && memcmp(nearest, name.start, name.length) == 0) continue;
    log_line(LOG_LEVEL_WARN, "%.*s is not an option and is ignored; did you mean %s?",
             (int)lesser(name.length, SHOWN_MAX), name.start, nearest);
  }
}

static void read_values(struct options *into, bool report) {
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    const char *value = getenv(row->name);
    struct option_text complaint;
    if (option_parse(row, value ? value : "", into, &complaint)) {
      if (report && option_is_mistaken_for_switch(row, into, &complaint))
        log_line(LOG_LEVEL_WARN, "%s", complaint.text);
      continue;
    }
    store(row, row->default_value, into);
    if (report)
      log_line(LOG_LEVEL_WARN, "%s=%s; using %s", row->name, complaint.text,
               *row->default_value ? row->default_value : "no file");
  }
  if (into->card && into->mode == MODE_POOL) into->mode = MODE_FIT;
}

void options_read(struct options *into) { read_values(into, false); }

void options_load(void) {
  /* Complaints obey the log's own options, so they wait for a second reading. */
  options_read(&options);
  log_configure(options.log, options.log_file);
  read_values(&options, true);
  report_unknown_names();
}
