/* Tells a signal sent to this process alone from one sent to its whole group, as Ctrl-C and
 * schedulers do. The command gets a group's signal directly, so that must not be passed on: many
 * programs take a repeat as "quit now".
 *
 * The kernel does not say which kind a signal was. So the *monitor*, a second process in the group,
 * is asked whether it got the signal too. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct monitor {
  pid_t pid; /* not positive if it could not be started or has been reaped; it then sees nothing */
  int socket;
};

/* Call with every signal blocked. `arguments` must point into main's argv: the monitor blanks the
 * words before it in its own command line. */
struct monitor monitor_start(char **arguments);

/* Whether the monitor has got this signal, or gets it within 20 ms. Asking consumes the signal. */
bool monitor_saw(const struct monitor *monitor, int number);

void monitor_stop(const struct monitor *monitor);
