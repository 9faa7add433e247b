#include "shim/explain/command.h"

#include "shim/base/text.h"
#include "shim/observe/process.h"

#include <stdlib.h>
#include <unistd.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%="
/* A substitution drops the newlines at its end, so the variable has a dot after its own. */
#define SET_NEWLINE "nl=$(printf '\\n.'); "
#define NEWLINE "\"${nl%.}\""

/* The length in bytes of the character at `at`; or 0 for a control character, a mark that reorders
 * text, or invalid UTF-8. */
static size_t printable_length(const unsigned char *at) {
  if (*at < 0x80) return *at >= ' ' && *at != 0x7f;
  if (*at < 0xc2 || *at > 0xf4) return 0;
  size_t length = 2 + (size_t)(*at >= 0xe0) + (size_t)(*at >= 0xf0);
  uint32_t code = *at & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
  bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  bool is_valid = code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return is_valid && !reorders ? length : 0;
}

/* Text that is cut fills its buffer, which is how callers tell. */
static void add_quoted(char text[COMMAND_MAX], const char *word, bool *has_newline) {
  if (!word[strspn(word, PLAIN)]) {
    text_append(text, COMMAND_MAX, "%s", *word ? word : "''");
    return;
  }
  while (*word) {
    size_t run = 0;
    for (size_t length;
         word[run] != '\'' && (length = printable_length((const unsigned char *)word + run));)
      run += length;
    if (run)
      text_append(text, COMMAND_MAX, "'%.*s'", (int)run, word);
    else if (*word == '\'' || *word == '\n')
      text_append(text, COMMAND_MAX, "%s", *word == '\n' ? NEWLINE : "\\'");
    else
      text_append(text, COMMAND_MAX, "\"$(printf '\\%03o')\"", (unsigned char)*word);
    *has_newline |= *word == '\n';
    word += run ? run : 1;
  }
}

static bool mentions(const char *words, size_t length, const char *part) {
  return memmem(words, length, part, strlen(part)) != NULL;
}

void job_find(struct job *job) {
  *job = (struct job){0};
  char words[COMMAND_MAX + 1];
  size_t length = process_command(getpid(), words, sizeof words);
  bool is_kernel = mentions(words, length, "ipykernel");
  if (is_kernel || getenv("TORCHELASTIC_RUN_ID") ||
      mentions(words, length, "--multiprocessing-fork"))
    length = process_command(getppid(), words, sizeof words);
  else if (process_is_one_of_several())
    job->note = "this is one rank's command: put your launcher, such as srun or mpirun, before it";
  if (is_kernel) job->note = "options are read at the start: stop the notebook's server first";
  for (size_t at = 0; at < length; at += strlen(words + at) + 1) {
    APPEND(job->words, " ");
    add_quoted(job->words, words + at, &job->has_newline);
  }
}

static void add_flag(char text[COMMAND_MAX], const char *name, const char *value,
                     bool *has_newline) {
  if (!strcmp(name, "GPUSHIM_MODE") && !strcmp(value, "fit")) {
    text_append(text, COMMAND_MAX, " --fit");
    return;
  }
  text_append(text, COMMAND_MAX, " -");
  for (const char *letter = strchr(name, '_'); *letter; letter++)
    text_append(text, COMMAND_MAX, "%c", *letter == '_' ? '-' : value_lower(*letter));
  bool is_switch = !strcmp(name, "GPUSHIM_STACKS");
  if (is_switch && !strcmp(value, "on")) return;
  text_append(text, COMMAND_MAX, "%c", is_switch || *value == '-' ? '=' : ' ');
  add_quoted(text, value, has_newline);
}

/* The value for this option's flag, or null if it needs no flag. A bad value is left out: the
 * library ignored it, and `gpushim run` would refuse it. */
static const char *value_for(const struct option_row *row, const struct advice *advice) {
  size_t length = strlen(row->name);
  if (!strncmp(advice->setting, row->name, length) && advice->setting[length] == '=')
    return advice->setting + length + 1;
  const char *value = getenv(row->name);
  if (!value || !*value) return NULL;
  /* The variable may be exported, so leaving the flag out would not lift the ceiling. */
  if (advice->cure == CURE_FIT && !strcmp(row->name, "GPUSHIM_SPILL")) return "auto";
  struct options scratch;
  struct option_text complaint;
  return option_parse(row, value, &scratch, &complaint) ? value : NULL;
}

bool command_compose(struct command *command, const struct job *job, const struct advice *advice) {
  char flags[COMMAND_MAX] = "";
  bool has_newline = job->has_newline;
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    const char *value = value_for(row, advice);
    if (value) add_flag(flags, row->name, value, &has_newline);
  }
  const char *before = advice->before ? advice->before : "";
  *command->text = '\0';
  if (*job->words && APPEND(command->text, "%s%sgpushim run%s --%s", has_newline ? SET_NEWLINE : "",
                            before, flags, job->words))
    return true;
  *command->text = '\0';
  APPEND(command->text, "%s%s%sgpushim run -- COMMAND", before, advice->setting,
         *advice->setting ? " " : "");
  return false;
}
