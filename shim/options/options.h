/* The GPUSHIM_ environment variables. One table gives each its name, type, default and help.
 *
 * CONTRIBUTING.md says how to add one. */
#pragma once

#include "shim/base/log.h"
#include "shim/base/paths.h"
#include "shim/options/values.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum mode { MODE_POOL, MODE_FIT, MODE_RESCUE, MODE_OFF };
enum free_mode { FREE_SYNC, FREE_ASYNC };
enum fill { FILL_OFF, FILL_ZERO, FILL_POISON };
enum paging { PAGING_AUTO, PAGING_MAPPED };
enum toggle { TOGGLE_OFF, TOGGLE_ON };
enum stacks { STACKS_OFF, STACKS_ON, STACKS_AUTO };

struct options {
  enum mode mode;
  enum free_mode free;
  uint64_t drain_timeout; /* ns */
  uint64_t idle;          /* ns, or DURATION_NEVER */
  enum fill fill;
  enum toggle flush;
  struct amount limit;
  uint64_t card;        /* bytes, or 0 */
  uint64_t wait;        /* ns */
  uint64_t sleep_after; /* ns, or DURATION_NEVER */
  struct amount spill;
  enum paging paging;
  enum log_level log;
  char log_file[PATH_PATTERN_MAX + 1]; /* not yet expanded; empty for stderr */
  char stats[PATH_PATTERN_MAX + 1];    /* empty for none */
  char trace[PATH_PATTERN_MAX + 1];    /* empty for none */
  struct amount trace_max;
  enum stacks stacks;
  char dir[PATH_PATTERN_MAX + 1]; /* empty for the user's runtime folder */
};

/* Each comment gives the C type of the field that such an option fills. */
enum option_type {
  OPTION_CHOICE,            /* an enum, in the order of the row's choices */
  OPTION_DURATION,          /* uint64_t */
  OPTION_DURATION_OR_NEVER, /* uint64_t */
  OPTION_SIZE,              /* uint64_t */
  OPTION_AMOUNT,            /* struct amount */
  OPTION_AMOUNT_OR_AUTO,    /* struct amount */
  OPTION_PATH,              /* char[PATH_PATTERN_MAX + 1] */
};

struct option_row {
  const char *name;
  enum option_type type;
  size_t offset;              /* in struct options */
  const char *const *choices; /* OPTION_CHOICE only; see value_choice */
  const char *default_value;  /* as a user would type it; empty for no path */
  const char *help;
};

struct option_text {
  char text[512];
};

extern const struct option_row option_table[];
extern const size_t option_count;

/* Valid after options_load, and constant from then on. */
extern struct options options;

static inline bool stacks_are_on(void) {
  return options.stacks == STACKS_AUTO ? *options.trace != '\0' : options.stacks == STACKS_ON;
}

/* Reads the environment and configures the log. A bad value gets one warning and the default; an
 * unknown GPUSHIM_ name gets one with the nearest real name. Call once, from one thread. */
void options_load(void);

/* Reads the same values as options_load, but logs no warnings and does not configure the log. */
void options_read(struct options *into);

/* Sets the row's field of `into`; a blank value means the default. For a bad value it returns
 * false, leaves the field alone, and fills `complaint` with the quoted value, the cause and the
 * accepted forms. Logs nothing. */
bool option_parse(const struct option_row *row, const char *value, struct options *into,
                  struct option_text *complaint);

/* Whether a path option holds a word such as 1 or off. The word is still used as a path, and
 * `warning` gets a message that says so. */
bool option_is_mistaken_for_switch(const struct option_row *row, const struct options *values,
                                   struct option_text *warning);

/* What the option accepts, such as "sync or async". */
struct option_text option_forms(const struct option_row *row);

/* The row whose name is the fewest edits away, whatever the letter case. */
const struct option_row *option_nearest(struct substring name);
