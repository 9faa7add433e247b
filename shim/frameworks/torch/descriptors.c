#include "shim/frameworks/torch/descriptors.h"

#include "shim/base/scope.h"
#include "shim/cuda/sharing/ticket.h"
#include "shim/frameworks/exports.h"
#include "shim/frameworks/torch/c10.h"

#include <fcntl.h>
#include <unistd.h>

/* The same on every architecture, and missing from older headers. */
enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 };

/* The process that this thread has last asked a descriptor for. */
static _Thread_local struct {
  pid_t process;
  int descriptor;
} exporter __attribute__((tls_model("initial-exec")));

/* Where the kernel has no such descriptors, any other will do. */
static long open_process(long process, long flags) {
  long result = syscall(PIDFD_OPEN, process, flags);
  if (result < 0 && (errno == ENOSYS || errno == EPERM)) result = open("/", O_PATH | O_CLOEXEC);
  exporter.process = (pid_t)process;
  exporter.descriptor = (int)result;
  return result;
}

static long take_descriptor(long process, long descriptor, long flags) {
  long result = syscall(PIDFD_GETFD, process, descriptor, flags);
  if (result >= 0 || (int)process != exporter.descriptor) return result;
  KEEP_ERRNO;
  return ticket_open_in(exporter.process, (int)descriptor);
}

/* In the place of syscall, for libc10_cuda alone. */
static long system_call(long number, long a, long b, long c, long d, long e, long f) {
  if (number == PIDFD_OPEN) return open_process(a, b);
  if (number == PIDFD_GETFD) return take_descriptor(a, b, c);
  return syscall(number, a, b, c, d, e, f);
}

void torch_prepare_import(void) {
  static atomic_bool is_done;
  KEEP_ERRNO;
  void **slot = is_done ? NULL : import_slot(c10_address(), "syscall");
  if (slot) is_done = import_replace(slot, __extension__(void *) system_call);
}
