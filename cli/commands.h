/* The subcommands. Each takes the arguments after its name, ending in null, and returns the exit
 * status. */
#pragma once

enum { EXIT_USAGE = 2 };

int command_run(char **arguments);
int command_doctor(char **arguments);
int command_status(char **arguments);
int command_sleep(char **arguments);
int command_report(char **arguments);

/* Prints the help for the flags of `run`, from the option table. */
void print_run_flags(void);
