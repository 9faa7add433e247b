/* Tells a signal sent to this process from one sent to its whole group, as Ctrl-C and schedulers
 * do. The command has the second kind already, and many programs take a repeat as "quit now".
 *
 * The kernel does not say which it was, so a second process in the group is asked if it got one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct witness {
  pid_t pid; /* not positive if it could not be started or has been reaped; it then sees nothing */
  int socket;
};

/* Call with every signal blocked. `arguments` is the tail of main's own array. */
struct witness witness_start(char **arguments);

/* Each signal is seen once. */
bool witness_saw(const struct witness *witness, int number);

void witness_stop(const struct witness *witness);
