#include "cli/witness.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A scheduler signals the processes of a job one after another. */
static const struct timespec patience = {.tv_nsec = 20000000};

/* A signal aimed at "gpushim" by name would otherwise reach the witness, and be taken for one that
 * the command has. The command's own words stay, so a search for those finds all three. */
static void drop_name(char **arguments) {
  prctl(PR_SET_NAME, "signal-witness");
  memset(program_invocation_name, ' ', (size_t)(arguments[0] - program_invocation_name));
}

static _Noreturn void testify(int socket) {
  for (unsigned char number; read(socket, &number, 1) == 1;) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    bool saw = sigtimedwait(&one, NULL, &patience) == number;
    if (write(socket, &saw, sizeof saw) < 0) break;
  }
  _exit(0);
}

struct witness witness_start(char **arguments) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
    return (struct witness){.socket = -1};
  pid_t pid = fork();
  if (pid == 0) {
    close(sockets[0]);
    drop_name(arguments);
    testify(sockets[1]);
  }
  close(sockets[1]);
  return (struct witness){pid, sockets[0]};
}

static bool ask(const struct witness *witness, int number) {
  unsigned char question = (unsigned char)number;
  bool saw = false;
  return send(witness->socket, &question, 1, MSG_NOSIGNAL) == 1 &&
         read(witness->socket, &saw, sizeof saw) == sizeof saw && saw;
}

bool witness_saw(const struct witness *witness, int number) {
  if (witness->pid <= 0) return false;
  /* SIGSTOP to the group and SIGCONT to this process alone leave the witness stopped. */
  siginfo_t stop = {0};
  if (waitid(P_PID, (id_t)witness->pid, &stop, WSTOPPED | WNOHANG) == 0 && stop.si_pid) {
    kill(witness->pid, SIGCONT);
    ask(witness, SIGCONT);
  }
  return ask(witness, number);
}

void witness_stop(const struct witness *witness) {
  if (witness->socket >= 0) close(witness->socket);
  if (witness->pid <= 0) return;
  kill(witness->pid, SIGKILL);
  waitpid(witness->pid, NULL, 0);
}
