/* A cure as one line that any POSIX shell takes: the job's own command under `gpushim run`, with
 * the options in use and the change that is advised. The line holds no control character. */
#pragma once

#include "shim/explain/advice.h"

/* What fits a line of the log after its label. */
enum { COMMAND_MAX = 990 };

struct command {
  char text[COMMAND_MAX];
};

struct job {
  char words[COMMAND_MAX]; /* quoted, each after a blank */
  bool has_newline;        /* the words need the variable that stands for one */
  const char *note;        /* what the user must know to run it, or null */
};

/* This process's command, or that of its launcher if it is a worker or a notebook's kernel. */
void job_find(struct job *job);

/* False if the job's words do not fit, and the word COMMAND replaces them. */
bool command_compose(struct command *command, const struct job *job, const struct advice *advice);
