/* Runs a command so that its caller cannot tell that this process is in between: the command gets
 * the same descriptors, process group, signal mask and dispositions, and each signal once. */
#pragma once

#include <stdbool.h>

/* Runs the command, waits for it, and stores its wait status. If it cannot be started, prints why,
 * stores the status that a shell would give and returns false. Leaves every signal blocked. */
bool child_run(char **command, int *status);

/* Ends this process as the command ended: with the same exit status, or by the same signal. */
_Noreturn void child_end_alike(int status);
