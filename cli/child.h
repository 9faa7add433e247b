/* Runs a command so that its caller cannot tell that this process is in between: the command gets
 * the same descriptors, process group, signal mask and dispositions, and each signal once. */
#pragma once

#include <stdbool.h>

/* Waits for the command, and gives its wait status. If it cannot be started, says why, gives the
 * status that a shell would and returns false. Leaves every signal blocked. */
bool child_run(char **command, int *status);

/* Ends this process in the same way: with that exit status, or by that signal. */
_Noreturn void child_end_alike(int status);
