/* Tells a signal sent to this process from one sent to its whole group, as Ctrl-C and schedulers
 * do. The command has the second kind already, and many programs take a repeat as "quit now".
 *
 * The kernel does not say which it was, so a second process in the group is asked if it got one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct monitor {
  pid_t pid; /* not positive if it could not be started or has been reaped; it then sees nothing */
  int socket;
};

/* Call with every signal blocked. `arguments` is the tail of main's own array. */
struct monitor monitor_start(char **arguments);

/* Each signal is seen once. */
bool monitor_saw(const struct monitor *monitor, int number);

void monitor_stop(const struct monitor *monitor);
