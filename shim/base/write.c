#include "shim/base/write.h"

#include "shim/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

int above_standard_streams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  return moved;
}

bool same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

int named_descriptor(const char *path) {
  static const char *const streams[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
  static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
  for (int i = 0; i <= STDERR_FILENO; i++)
    if (strcmp(path, streams[i]) == 0) return i;
  for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
    if (strncmp(path, folders[i], strlen(folders[i])) != 0) continue;
    const char *number = path + strlen(folders[i]);
    size_t digits = strspn(number, "0123456789");
    if (digits && digits <= 9 && !number[digits]) return (int)strtol(number, NULL, 10);
  }
  return -1;
}

/* If the path names one of the program's descriptors, that is duplicated for a regular file, which
 * must share its offset with the program, and for a socket, which cannot be opened. A pipe or a
 * terminal is opened anew, because O_NONBLOCK on a duplicate would affect the program too. */
int open_to_append(const char *path, int flags) {
  int named = named_descriptor(path);
  if (named >= 0) {
    struct stat file;
    if (fstat(named, &file) != 0) return -1;
    bool is_writable = (fcntl(named, F_GETFL) & O_ACCMODE) != O_RDONLY;
    if (is_writable && (S_ISREG(file.st_mode) || S_ISSOCK(file.st_mode)))
      return fcntl(named, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  }
  return above_standard_streams(
      open(path, flags | O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666));
}

/* Returns what write does. The wait comes first, since the program's stderr may block. */
static ssize_t write_some(int descriptor, mode_t type, const char *text, size_t length,
                          int wait_ms) {
  int ready =
      S_ISREG(type) ? 1 : poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, wait_ms);
  if (ready == 0) errno = EAGAIN;
  if (ready == 0 || (ready < 0 && errno == EINTR)) return -1;
  return S_ISSOCK(type) ? send(descriptor, text, length, MSG_DONTWAIT)
                        : write(descriptor, text, length);
}

static int write_all(int descriptor, const char *text, size_t length, int timeout_ms) {
  struct stat file;
  mode_t type = fstat(descriptor, &file) == 0 ? file.st_mode : 0;
  int wait_ms = timeout_ms;
  for (uint64_t progress = clock_now(); length;) {
    ssize_t count = write_some(descriptor, type, text, length, wait_ms);
    if (count > 0) {
      text += count;
      length -= (size_t)count;
      progress = clock_now();
      wait_ms = timeout_ms;
    } else if (!count || (errno != EINTR && errno != EAGAIN)) {
      return count ? errno : EIO;
    } else if (timeout_ms != WRITE_FOREVER) {
      uint64_t waited_ms = (clock_now() - progress) / (CLOCK_SECOND / 1000);
      if (waited_ms >= (uint64_t)timeout_ms) return EAGAIN;
      wait_ms = timeout_ms - (int)waited_ms;
    }
  }
  return 0;
}

/* SIGPIPE and SIGXFSZ are blocked during the write. One that the write raised is consumed before
 * they are unblocked. */
int write_quietly(int descriptor, const char *text, size_t length, int timeout_ms) {
  sigset_t signals, mask, pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &signals, &mask);
  sigpending(&pending);

  int error = write_all(descriptor, text, length, timeout_ms);

  int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if ((error == EPIPE || error == EFBIG) && !sigismember(&pending, raised)) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    sigtimedwait(&signals, NULL, &(struct timespec){0});
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);
  return error;
}

const char *write_cause(int error) {
  return error == EAGAIN ? "nobody is reading it" : strerror(error);
}
