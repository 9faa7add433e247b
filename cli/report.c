/* gpushim report: executes the Python module that draws the page, and leaves the arguments to
 * it. */
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void put_first_on_python_path(const char *folder) {
  const char *existing = getenv("PYTHONPATH");
  char *path = existing && *existing ? format("%s:%s", folder, existing) : format("%s", folder);
  setenv("PYTHONPATH", path, 1);
  free(path);
}

int command_report(char **arguments) {
  struct installation installation;
  if (!installation_find(&installation)) return EXIT_FAILURE;
  if (*installation.python_path) put_first_on_python_path(installation.python_path);
  /* Keeps the files beside a trace from being imported, in Python 3.11 and later. */
  setenv("PYTHONSAFEPATH", "1", 1);

  char *start[] = {installation.python, "-m", "gpushim.report"};
  size_t count = 0;
  while (arguments[count]) count++;
  char **command = calloc(1, sizeof start + (count + 1) * sizeof *arguments);
  if (command) {
    memcpy(command, start, sizeof start);
    memcpy(command + sizeof start / sizeof *start, arguments, count * sizeof *arguments);
    execvp(installation.python, command);
  }
  say("report needs Python, and cannot run \"%s\": %s", installation.python, strerror(errno));
  free(command);
  return EXIT_FAILURE;
}
