#include "cli/card.h"

#include "pool/pool.h"
#include "shim/base/symbols.h"
#include "shim/neighbours/shown_card.h"
#include "shim/options/options.h"

#include <cuda.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REFUSED = 3, PROBE_SECONDS = 20 };

static bool refuses_any(void) {
  __typeof__(cuInit) *start = NULL;
  __typeof__(cuDeviceTotalMem_v2) *total_of = NULL;
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver || !dlsym_into(&start, driver, "cuInit") ||
      !dlsym_into(&total_of, driver, "cuDeviceTotalMem_v2") || start(0) != CUDA_SUCCESS)
    return false;
  size_t total = 0;
  for (int ordinal = 0; total_of(&total, ordinal) == CUDA_SUCCESS; ordinal++) {
    uint64_t limit = options.limit.value ? amount_bytes(options.limit, total) : total;
    if (!shown_card_size(ordinal, total, greater(lesser(limit, total), 1))) return true;
  }
  return false;
}

/* In a process of its own, since the child of one that has started the driver cannot use it. */
bool card_is_backed(void) {
  if (!options.card || options.mode != MODE_FIT) return true;
  void (*inherited)(int) = signal(SIGCHLD, SIG_DFL);
  pid_t pid = fork();
  if (pid == 0) {
    alarm(PROBE_SECONDS);
    _exit(refuses_any() ? REFUSED : 0);
  }
  int status = 0;
  bool has_ended = pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status);
  (void)signal(SIGCHLD, inherited);
  return !has_ended || WEXITSTATUS(status) != REFUSED;
}
