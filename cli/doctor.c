/* gpushim doctor: runs the checks in order, and has those that need no driver. */
#include "cli/commands.h"
#include "cli/conflicts.h"
#include "cli/findings.h"
#include "cli/installation.h"
#include "cli/preload.h"
#include "cli/probes.h"
#include "cli/scratch.h"
#include "cli/settings.h"
#include "cli/text.h"
#include "shim/neighbours/folder.h"

#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* How the doctor starts itself with the library preloaded. */
#define HOOKS_ARGUMENT "--probe-hooks"

/* A probe's exit status is this plus its problems, which tells it from a failure to start. */
enum { PROBE_DONE = 32, PROBE_PROBLEMS_MAX = 80, PROBE_SECONDS = 60 };

static int probe_status(void) {
  return PROBE_DONE + (problem_count < PROBE_PROBLEMS_MAX ? problem_count : PROBE_PROBLEMS_MAX);
}

/* Returns in both processes, like fork. */
static pid_t start_probe(void) {
  (void)signal(SIGCHLD, SIG_DFL);
  pid_t pid = fork();
  if (pid != 0) return pid;
  problem_count = 0;
  alarm(PROBE_SECONDS);
  return 0;
}

static void finish_probe(pid_t pid, const char *subject, const char *remedy) {
  int status = 0;
  if (pid < 0 || waitpid(pid, &status, 0) < 0) {
    finding(FINDING_PROBLEM, subject, "cannot be checked: %s", strerror(errno));
    return;
  }
  int problems = WIFEXITED(status) ? WEXITSTATUS(status) - PROBE_DONE : -1;
  if (problems >= 0 && problems <= PROBE_PROBLEMS_MAX) {
    problem_count += problems;
    return;
  }
  if (WIFEXITED(status))
    finding(FINDING_PROBLEM, subject, "the check ended with status %d", WEXITSTATUS(status));
  else if (WTERMSIG(status) == SIGALRM)
    finding(FINDING_PROBLEM, subject, "no answer in %d s", PROBE_SECONDS);
  else
    finding(FINDING_PROBLEM, subject, "the check crashed: %s", strsignal(WTERMSIG(status)));
  advice(remedy);
}

static void check_driver(void) {
  pid_t pid = start_probe();
  if (pid == 0) {
    probe_driver();
    _exit(probe_status());
  }
  finish_probe(pid, "driver", "The driver itself is at fault: see nvidia-smi and dmesg.");
}

static void check_hooks(struct installation *installation) {
  if (options.mode == MODE_OFF) {
    finding(FINDING_PROBLEM, "hooks", "GPUSHIM_MODE is off, so gpushim does nothing");
    advice("Unset it.");
    return;
  }
  char *scratch = scratch_create();
  pid_t pid = start_probe();
  if (pid == 0) {
    /* The probe must not repeat the warnings about options, or write over the user's files. */
    for (size_t i = 0; i < option_count; i++) unsetenv(option_table[i].name);
    setenv("GPUSHIM_LOG", "off", 1);
    if (preload_add(installation->library, scratch))
      execv(installation->command, (char *[]){installation->command, "doctor", HOOKS_ARGUMENT,
                                              installation->library, NULL});
    _exit(EXIT_FAILURE);
  }
  finish_probe(pid, "hooks",
               "Try without other preloads; if that fails too, install gpushim again.");
  scratch_remove(scratch);
}

static void check_library(const struct installation *installation) {
  finding(FINDING_OK, "library", "%s, version " GPUSHIM_VERSION, installation->library);
  if (preload_can_name(installation->library)) return;
  finding(FINDING_NOTE, "library", "LD_PRELOAD cannot hold a path with a blank or a colon");
  advice("Use gpushim run, which makes a link to it.");
}

static void check_output_file(const struct option_row *row, const char *pattern) {
  char path[PATH_MAX];
  /* A launcher sets the variables of a pattern later, so one that does not expand is no fault. */
  if (!*pattern || path_expand(pattern, path, sizeof path)) return;
  struct stat facts;
  if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
    finding(FINDING_PROBLEM, "options", "%s names the folder \"%s\"", row->name, path);
    advice("Name a file in it.");
    return;
  }
  if (access(path, W_OK) == 0) return;
  const char *folder = dirname(path);
  if (access(folder, W_OK | X_OK) == 0) return;
  finding(FINDING_PROBLEM, "options", "%s cannot be written in \"%s\": %s", row->name, folder,
          strerror(errno));
  advice("Make the folder, or name another.");
}

static void check_variable(const char *entry) {
  struct substring name = {entry, strcspn(entry, "=")};
  const struct option_row *row = option_nearest(name);
  struct option_text complaint;
  if (strlen(row->name) != name.length || strncmp(row->name, entry, name.length) != 0) {
    finding(FINDING_PROBLEM, "options", "%.*s is not an option and is ignored; did you mean %s?",
            (int)name.length, entry, row->name);
  } else if (!option_parse(row, entry + name.length + 1, &options, &complaint)) {
    finding(FINDING_PROBLEM, "options", "%s=%s", row->name, complaint.text);
    advice("Correct it or unset it. Until then the default applies.");
  } else {
    if (option_is_mistaken_for_switch(row, &options, &complaint))
      finding(FINDING_NOTE, "options", "%s", complaint.text);
    else
      finding(FINDING_OK, "options", "%s", entry);
    if (row->type == OPTION_PATH && row->offset != offsetof(struct options, dir))
      check_output_file(row, (const char *)&options + row->offset);
  }
}

static void check_options(void) {
  bool any = false;
  for (char **entry = environ; *entry; entry++) {
    if (strncasecmp(*entry, OPTION_PREFIX, strlen(OPTION_PREFIX)) != 0 || !strchr(*entry, '='))
      continue;
    check_variable(*entry);
    any = true;
  }
  if (!any) finding(FINDING_OK, "options", "all at their defaults");
}

static void check_folder(void) {
  struct folder folder;
  folder_locate(&folder, options.dir);
  const char *cause = folder_prepare(&folder);
  if (!cause) {
    finding(FINDING_OK, "records", "%s", folder.path);
    return;
  }
  finding(FINDING_PROBLEM, "records", "cannot use \"%s\": %s", folder.path, cause);
  advice("Set GPUSHIM_DIR to a folder of your own. Until then, gpushim status shows nothing");
  advice("and processes that wait for memory are served in no order.");
}

/* Returns how many entries are worth a line. */
static size_t check_preload_list(const char *source, const char *list, const char *library) {
  char *entries = format("%s", list);
  char *rest = entries;
  size_t count = 0;
  for (const char *entry; (entry = strsep(&rest, PRELOAD_SEPARATORS "\t\n"));) {
    char path[PATH_MAX];
    bool is_path = strchr(entry, '/') && !strchr(entry, '$');
    if (!*entry) continue;
    if (is_path && !realpath(entry, path)) {
      finding(FINDING_PROBLEM, "preloads", "%s names \"%s\": %s", source, entry, strerror(errno));
      advice("Correct it or take it out.");
    } else if (!preload_is_ours(entry)) {
      finding(FINDING_NOTE, "preloads", "%s also loads %s", source, entry);
    } else if (is_path && strcmp(path, library) != 0) {
      finding(FINDING_PROBLEM, "preloads", "%s names another copy of gpushim: %s", source, entry);
      advice("Replace it with what gpushim path prints.");
    } else {
      continue;
    }
    count++;
  }
  free(entries);
  return count;
}

static void check_preloads(const char *library) {
  const char *variable = getenv("LD_PRELOAD");
  size_t count = check_preload_list("LD_PRELOAD", variable ? variable : "", library);
  FILE *file = fopen("/etc/ld.so.preload", "re");
  if (file) {
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
      line[strcspn(line, "#")] = '\0';
      count += check_preload_list("/etc/ld.so.preload", line, library);
    }
    fclose(file);
  }
  if (!count) finding(FINDING_OK, "preloads", "no others");
}

int command_doctor(char **arguments) {
  if (is_help(*arguments)) {
    puts("Usage: gpushim doctor\n\n"
         "Checks the driver, the devices, the hooks, the options in force and other preloads,\n"
         "and says what to do about each problem. Exits with 1 if there is one.");
    return EXIT_SUCCESS;
  }
  if (*arguments && strcmp(*arguments, HOOKS_ARGUMENT) == 0 && arguments[1]) {
    probe_hooks(arguments[1]);
    _exit(probe_status());
  }
  if (*arguments) return refuse_argument("doctor", *arguments);

  struct installation installation;
  if (!installation_find(&installation)) return EXIT_FAILURE;
  options_read(&options);
  check_library(&installation);
  check_driver();
  check_hooks(&installation);
  check_options();
  check_conflicts();
  check_folder();
  check_preloads(installation.library);
  if (problem_count)
    printf("\n%d problem%s.\n", problem_count, plural((uint64_t)problem_count));
  else
    puts("\nNo problems. Next: gpushim run -- COMMAND");
  return problem_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
