#include "shim/write.h"

#include "shim/clock.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Returns what write does. The wait comes first, since the program's stderr may block. */
static ssize_t write_some(int descriptor, const char *text, size_t length, int wait_ms) {
  int ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, wait_ms);
  if (ready == 0) errno = EAGAIN;
  if (ready == 0 || (ready < 0 && errno == EINTR)) return -1;
  return write(descriptor, text, length);
}

static int write_all(int descriptor, const char *text, size_t length, int patience_ms) {
  int wait_ms = patience_ms;
  for (uint64_t progress = clock_now(); length;) {
    ssize_t count = write_some(descriptor, text, length, wait_ms);
    if (count > 0) {
      text += count;
      length -= (size_t)count;
      progress = clock_now();
      wait_ms = patience_ms;
    } else if (!count || (errno != EINTR && errno != EAGAIN)) {
      return count ? errno : EIO;
    } else if (patience_ms != WRITE_FOREVER) {
      uint64_t waited_ms = (clock_now() - progress) / (CLOCK_SECOND / 1000);
      if (waited_ms >= (uint64_t)patience_ms) return EAGAIN;
      wait_ms = patience_ms - (int)waited_ms;
    }
  }
  return 0;
}

/* The signals are blocked meanwhile, and ours is taken before they are unblocked. */
int write_quietly(int descriptor, const char *text, size_t length, int patience_ms) {
  sigset_t signals;
  sigset_t mask;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &signals, &mask);
  sigpending(&pending);

  int error = write_all(descriptor, text, length, patience_ms);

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
