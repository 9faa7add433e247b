/* The gpushim command: picks the subcommand. */
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int command_path(char **arguments) {
  if (is_help(*arguments)) {
    puts("Usage: gpushim path\n\nPrints the library's path, for LD_PRELOAD.");
    return EXIT_SUCCESS;
  }
  if (*arguments) return refuse_argument("path", *arguments);
  struct installation installation;
  if (!installation_find(&installation)) return EXIT_FAILURE;
  puts(installation.library);
  return EXIT_SUCCESS;
}

static const struct command {
  const char *name;
  const char *arguments;
  const char *help;
  int (*run)(char **arguments);
} commands[] = {
    {"run", "[FLAG...] -- COMMAND", "Run a command with gpushim, then print a summary",
     command_run},
    {"doctor", "", "Check the driver, the hooks and the options", command_doctor},
    {"status", "[--json]", "List your processes and their memory", command_status},
    {"sleep", "[PID...]", "Move idle processes off the card", command_sleep},
    {"report", "TRACE... [-o PAGE]", "Draw traces as one HTML page", command_report},
    {"path", "", "Print the library's path", command_path},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_usage(FILE *stream) {
  fputs("gpushim makes CUDA allocations fail only when the memory is really in use.\n\nUsage:\n",
        stream);
  for (size_t i = 0; i < COMMAND_COUNT; i++)
    fprintf(stream, "  gpushim %-6s %-21s %s\n", commands[i].name, commands[i].arguments,
            commands[i].help);
  fputs("  gpushim --help | --version\n", stream);
}

static int dispatch(char **arguments) {
  if (!*arguments) {
    print_usage(stderr);
    return EXIT_USAGE;
  }
  if (is_help(*arguments) || strcmp(*arguments, "help") == 0) {
    print_usage(stdout);
    puts("\nFlags of run, each of which sets the GPUSHIM_ variable of the same name:");
    print_run_flags();
    return EXIT_SUCCESS;
  }
  if (strcmp(*arguments, "--version") == 0 || strcmp(*arguments, "-V") == 0) {
    puts("gpushim " GPUSHIM_VERSION);
    return EXIT_SUCCESS;
  }
  for (size_t i = 0; i < COMMAND_COUNT; i++)
    if (strcmp(*arguments, commands[i].name) == 0) return commands[i].run(arguments + 1);
  say("\"%s\" is not a command of gpushim; to run a program, start with \"gpushim run\", or see "
      "gpushim --help",
      *arguments);
  return EXIT_USAGE;
}

int main(int count, char **arguments) {
  log_wait_forever();
  int status = dispatch(count ? arguments + 1 : arguments);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  say("cannot write to stdout: %s", strerror(errno));
  return EXIT_FAILURE;
}
