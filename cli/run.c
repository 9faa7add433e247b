/* gpushim run: turns flags into GPUSHIM_ variables, and runs the command with the library
 * preloaded. */
#include "cli/card.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/preload.h"
#include "cli/scratch.h"
#include "cli/settings.h"
#include "cli/summary.h"
#include "cli/text.h"
#include "shim/neighbours/neighbours.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USAGE "gpushim run [FLAG...] [--] COMMAND [ARGUMENT...]"

#define FIT_FLAG "--fit"
#define MODE_VARIABLE OPTION_PREFIX "MODE"

/* Flags outrank variables, so only another flag can contradict --fit. */
struct mode_flags {
  bool has_fit, has_card;
  const char *mode; /* the value of the last --mode, or null */
};

void print_run_flags(void) {
  printf("  %-16s Run a job that is too large for the card; short for --mode fit\n", FIT_FLAG);
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    printf("  %-16s %s\n  %-16s Takes %s", flag_of(row).text, row->help, "",
           option_forms(row).text);
    if (*row->default_value) printf(" (default: %s)", row->default_value);
    putchar('\n');
  }
  puts("\n--stacks with no value means --stacks on.");
}

static int print_help(void) {
  puts("Usage: " USAGE "\n\n"
       "Runs COMMAND with gpushim preloaded, then prints a summary on stderr.\n"
       "Each flag sets a variable: --drain-timeout 5s is GPUSHIM_DRAIN_TIMEOUT=5s.\n");
  print_run_flags();
  return EXIT_SUCCESS;
}

static const struct option_row *find_flag(const char *argument, size_t length) {
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    struct flag_text flag = flag_of(row);
    if (strlen(flag.text) == length && memcmp(flag.text, argument, length) == 0) return row;
  }
  size_t dashes = strspn(argument, "-");
  char *name = format(OPTION_PREFIX "%.*s", (int)(length - dashes), argument + dashes);
  for (char *dash = name; (dash = strchr(dash, '-'));) *dash = '_';
  struct flag_text nearest = flag_of(option_nearest((struct substring){name, strlen(name)}));
  /* --fit has no row, so a slip in it comes nearest to --fill. */
  say("\"%.*s\" is not a flag of run; did you mean %s%s?", (int)length, argument,
      strcmp(nearest.text, "--fill") == 0 ? FIT_FLAG " or " : "", nearest.text);
  free(name);
  return NULL;
}

/* Returns the arguments after the flag and its value, or null once it has said what is wrong. */
static char **take_flag(char **arguments, struct mode_flags *modes) {
  const char *argument = *arguments++;
  size_t length = strcspn(argument, "=");
  if (length == strlen(FIT_FLAG) && memcmp(argument, FIT_FLAG, length) == 0) {
    if (argument[length]) {
      say(FIT_FLAG " takes no value; --spill caps the host memory that it uses");
      return NULL;
    }
    modes->has_fit = true;
    return arguments;
  }
  const struct option_row *row = find_flag(argument, length);
  if (!row) return NULL;
  /* Alone it means on, unless the next word is one of its values. */
  struct option_text complaint;
  if (strcmp(row->name, OPTION_PREFIX "STACKS") == 0 && !argument[length] &&
      !(*arguments && arguments[1] && option_parse(row, *arguments, &options, &complaint))) {
    setenv(row->name, "on", 1);
    return arguments;
  }
  if (!argument[length] && (!*arguments || strncmp(*arguments, "--", 2) == 0)) {
    say("%s needs a value: %s", argument, option_forms(row).text);
    return NULL;
  }
  const char *value = argument[length] ? argument + length + 1 : *arguments++;
  if (!option_parse(row, value, &options, &complaint)) {
    say("%s %s", flag_of(row).text, complaint.text);
    return NULL;
  }
  if (strcmp(row->name, MODE_VARIABLE) == 0) modes->mode = value;
  if (strcmp(row->name, OPTION_PREFIX "CARD") == 0) modes->has_card = true;
  setenv(row->name, value, 1);
  return arguments;
}

/* False once it has said what is wrong. */
static bool apply_fit(const struct mode_flags *modes) {
  if (!modes->has_fit && !(modes->has_card && options.card)) return true;
  if (modes->mode && options.mode != MODE_FIT) {
    say("%s means --mode fit, so it cannot go with --mode \"%s\"",
        modes->has_fit ? FIT_FLAG : "--card", modes->mode);
    return false;
  }
  options.mode = MODE_FIT;
  setenv(MODE_VARIABLE, "fit", 1);
  return true;
}

static void summarise(const char *scratch) {
  if (options.mode == MODE_OFF)
    say("no summary: the mode is off");
  else if (!scratch)
    say("no summary: set TMPDIR to a folder that you can write to");
  else
    summary_print(scratch);
}

static int run(char **command) {
  struct installation installation;
  if (!installation_find(&installation)) return EXIT_FAILURE;
  char *scratch = scratch_create();
  if (!preload_add(installation.library, scratch)) {
    scratch_remove(scratch);
    return EXIT_FAILURE;
  }
  const char *inherited = getenv(SUMMARY_VARIABLE);
  char *enclosing = format("%s", inherited ? inherited : "");
  if (scratch) setenv(SUMMARY_VARIABLE, scratch, 1);

  int status = 0;
  if (child_run(command, &status)) summarise(scratch);
  if (scratch && *enclosing) summary_hand_over(scratch, enclosing);
  free(enclosing);
  scratch_remove(scratch);
  child_end_alike(status);
}

int command_run(char **arguments) {
  options_read(&options);
  struct mode_flags modes = {0};
  while (*arguments && **arguments == '-') {
    if (is_help(*arguments)) return print_help();
    if (strcmp(*arguments, "--") == 0) {
      arguments++;
      break;
    }
    if (!(arguments = take_flag(arguments, &modes))) return EXIT_USAGE;
  }
  if (!apply_fit(&modes)) return EXIT_USAGE;
  if (*arguments) return card_is_backed() ? run(arguments) : EXIT_USAGE;
  say("there is no command to run; usage: " USAGE);
  return EXIT_USAGE;
}
