#include "cli/child.h"

#include "cli/monitor.h"
#include "cli/text.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

struct inheritance {
  sigset_t mask;
  struct sigaction on_child; /* if SIGCHLD stayed ignored here, the status would be lost */
};

/* Waits for a byte on the socket, and executes the command. If that fails, sends the errno back. */
static _Noreturn void become(char **command, const struct inheritance *inheritance, int socket) {
  /* SIGKILL is the one deadly signal that cannot be passed on. */
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  char word = 0;
  if (read(socket, &word, 1) != 1) _exit(EXIT_FAILURE);
  sigaction(SIGCHLD, &inheritance->on_child, NULL);
  sigprocmask(SIG_SETMASK, &inheritance->mask, NULL);
  execvp(command[0], command);
  int error = errno;
  send(socket, &error, sizeof error, MSG_NOSIGNAL);
  _exit(EXIT_CANNOT_RUN);
}

/* Returns zero or an errno. The monitor is born after the child, so that it sees no signal which
 * the child missed, and before the command runs, so that it misses none which the command saw. */
static int start(char **command, const struct inheritance *inheritance, pid_t *child,
                 struct monitor *monitor) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) return errno;
  *child = fork();
  if (*child == 0) {
    close(sockets[0]);
    become(command, inheritance, sockets[1]);
  }
  int error = *child < 0 ? errno : 0;
  close(sockets[1]);
  if (!error) {
    *monitor = monitor_start(command);
    send(sockets[0], "", 1, MSG_NOSIGNAL);
    if (read(sockets[0], &error, sizeof error) > 0) waitpid(*child, NULL, 0);
  }
  close(sockets[0]);
  return error;
}

/* Has the signal's default effect here and now. */
static void suffer(int number) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  (void)signal(number, SIG_DFL);
  (void)raise(number);
  sigprocmask(SIG_UNBLOCK, &one, NULL);
  sigprocmask(SIG_BLOCK, &one, NULL);
}

static void pass_on(const siginfo_t *signal, pid_t child, const struct monitor *monitor) {
  bool went_to_group = monitor_saw(monitor, signal->si_signo);
  if (went_to_group && getpgid(child) == getpgrp()) return;
  /* What the command sends to its parent must not come back at it. */
  if (signal->si_code <= 0 && signal->si_pid == child) return;
  if (signal->si_code == SI_QUEUE)
    sigqueue(child, signal->si_signo, signal->si_value);
  else
    kill(child, signal->si_signo);
}

/* The first process of a container inherits every orphan. Returns whether the command has ended.
 * Reports of stops stay where they are, since monitor_saw needs the monitor's. */
static bool reap(pid_t child, struct monitor *monitor, int *status) {
  for (pid_t ended; (ended = waitpid(-1, status, WNOHANG)) > 0;) {
    if (ended == child) return true;
    if (ended == monitor->pid) monitor->pid = 0; /* another process may get the number */
  }
  return false;
}

static int supervise(pid_t child, const sigset_t *signals, struct monitor *monitor) {
  /* A shell sees the job stop only when this process does. That takes both a request and a stopped
   * command, since a command that was stopped on its own will be continued on its own. */
  int stop_request = 0;
  bool is_stopped = false;
  for (;;) {
    siginfo_t signal;
    int number = sigwaitinfo(signals, &signal);
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_request = number;
    if (number == SIGCONT) stop_request = 0;
    if (number > 0 && number != SIGCHLD) pass_on(&signal, child, monitor);

    int status = 0;
    if (reap(child, monitor, &status)) return status;
    while (waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) == child) {
      if (WIFEXITED(status) || WIFSIGNALED(status)) return status;
      is_stopped = WIFSTOPPED(status);
    }
    if (stop_request && is_stopped) {
      suffer(stop_request);
      stop_request = 0;
    }
  }
}

bool child_run(char **command, int *status) {
  struct inheritance inheritance;
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, &inheritance.mask);
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inheritance.on_child);

  pid_t child = 0;
  struct monitor monitor = {.socket = -1};
  int error = start(command, &inheritance, &child, &monitor);
  if (error) {
    say("cannot run \"%s\": %s", command[0], strerror(error));
    *status = W_EXITCODE(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0);
  } else {
    *status = supervise(child, &signals, &monitor);
  }
  monitor_stop(&monitor);
  return !error;
}

void child_end_alike(int status) {
  if (WIFEXITED(status)) exit(WEXITSTATUS(status));
  /* A core of this process would overwrite the command's. */
  setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  prctl(PR_SET_DUMPABLE, 0);
  suffer(WTERMSIG(status));
  /* The first process of a container cannot signal itself. */
  exit(128 + WTERMSIG(status));
}
