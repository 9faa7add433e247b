#include "cli/monitor.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A scheduler signals the processes of a job one after another. */
static const struct timespec timeout = {.tv_nsec = 20000000};

/* A signal aimed at "gpushim" by name would otherwise reach the monitor, and be taken for one that
 * the command has. The command's own words stay, so a search for those finds all three. */
static void drop_name(char **arguments) {
  prctl(PR_SET_NAME, "signal-witness");
  memset(program_invocation_name, ' ', (size_t)(arguments[0] - program_invocation_name));
}

static _Noreturn void serve(int socket) {
  for (unsigned char number; read(socket, &number, 1) == 1;) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    bool saw = sigtimedwait(&one, NULL, &timeout) == number;
    if (write(socket, &saw, sizeof saw) < 0) break;
  }
  _exit(0);
}

struct monitor monitor_start(char **arguments) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
    return (struct monitor){.socket = -1};
  pid_t pid = fork();
  if (pid == 0) {
    close(sockets[0]);
    drop_name(arguments);
    serve(sockets[1]);
  }
  close(sockets[1]);
  return (struct monitor){pid, sockets[0]};
}

static bool ask(const struct monitor *monitor, int number) {
  unsigned char question = (unsigned char)number;
  bool saw = false;
  return send(monitor->socket, &question, 1, MSG_NOSIGNAL) == 1 &&
         read(monitor->socket, &saw, sizeof saw) == sizeof saw && saw;
}

bool monitor_saw(const struct monitor *monitor, int number) {
  if (monitor->pid <= 0) return false;
  /* SIGSTOP to the group and SIGCONT to this process alone leave the monitor stopped. */
  siginfo_t stop = {0};
  if (waitid(P_PID, (id_t)monitor->pid, &stop, WSTOPPED | WNOHANG) == 0 && stop.si_pid) {
    kill(monitor->pid, SIGCONT);
    ask(monitor, SIGCONT);
  }
  return ask(monitor, number);
}

void monitor_stop(const struct monitor *monitor) {
  if (monitor->socket >= 0) close(monitor->socket);
  if (monitor->pid <= 0) return;
  kill(monitor->pid, SIGKILL);
  waitpid(monitor->pid, NULL, 0);
}
