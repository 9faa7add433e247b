#include "shim/write.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static int write_all(int descriptor, const char *text, size_t length) {
  while (length) {
    ssize_t count = write(descriptor, text, length);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count ? errno : EIO;
    text += count;
    length -= (size_t)count;
  }
  return 0;
}

/* The signals are blocked meanwhile, and ours is taken before they are unblocked. */
int write_quietly(int descriptor, const char *text, size_t length) {
  sigset_t signals;
  sigset_t mask;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &signals, &mask);
  sigpending(&pending);

  int error = write_all(descriptor, text, length);

  int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if ((error == EPIPE || error == EFBIG) && !sigismember(&pending, raised)) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    sigtimedwait(&signals, NULL, &(struct timespec){0});
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);
  return error;
}
