// Fork, exec, signals, limits and exit, and the programs that the runner hands to other tools.
#include "tests/gpu/kernels.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/resource.h>
#include <unistd.h>

namespace {

constexpr size_t BYTES = 4 * MiB;

void use_both_stores() {
  for (void *block : {PLAIN(BYTES), ORDERED(BYTES, nullptr)}) {
    fill(block, BYTES, 1, nullptr);
    HOLDS(block, BYTES, 1, nullptr);
    OK(cudaFree(block));
  }
}

template <typename Body> int in_a_child(Body body) {
  pid_t pid = fork();
  if (pid < 0) fail("fork failed");
  if (pid > 0) return wait_for_child(pid);
  alarm(15);
  body();
  exit(0);
}

// Built before CUDA starts, so destroyed after the runtime has shut down.
struct FreedAtExit {
  void *plain = nullptr, *ordered = nullptr;
  ~FreedAtExit() {
    if (plain) cudaFree(plain);
    if (ordered) cudaFreeAsync(ordered, nullptr);
  }
} freed_at_exit;

} // namespace

PROGRAM(clean_program) { use_both_stores(); }

PROGRAM(overrunning_program) {
  void *block = strcmp(argument(), "plain") == 0 ? PLAIN(1000) : ORDERED(1000, nullptr);
  poke(block, 1000, nullptr);
  cudaDeviceSynchronize();
}

// Exits with idle, pending and live blocks and queued work. The argument varies how long after.
PROGRAM(exiting_program) {
  unsigned variant = static_cast<unsigned>(atoi(argument()));
  cudaStream_t stream = new_stream();
  freed_at_exit.plain = PLAIN(BYTES);
  freed_at_exit.ordered = ORDERED(BYTES, stream);
  void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, stream);
  delay(2, stream);
  OK(cudaFree(plain));
  delay(5, stream);
  fill(ordered, BYTES, 1, stream);
  OK(cudaFreeAsync(ordered, stream));
  sleep_ms(variant % 13);
}

COLD_CASE(fork_before_cuda_starts, "") {
  auto start_and_use = [] {
    start_cuda();
    use_both_stores();
  };
  CHECK(in_a_child(start_and_use) == 0, "the child could not use CUDA");
  start_and_use();
}

CASE(fork_and_exec_after_cuda_starts, "GPUSHIM_IDLE=50ms") {
  void *live = ORDERED(BYTES, nullptr);
  fill(live, BYTES, 2, nullptr);
  use_both_stores();
  CHECK(in_a_child([] { sleep_ms(150); }) == 0, "a child that only exits failed");
  auto replace = [] {
    execl("/proc/self/exe", "cases", "clean_program", nullptr);
    fail("exec failed");
  };
  CHECK(in_a_child(replace) == 0, "the program that replaced the child failed");
  use_both_stores();
  HOLDS(live, BYTES, 2, nullptr);
}

// The signal is blocked in the driver's threads, which inherit the mask, but not while the library
// may start its own. Delivered there, it would end the process.
COLD_CASE(no_background_thread_takes_signals, "") {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  start_cuda();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  use_both_stores();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  kill(getpid(), SIGUSR1);
  sleep_ms(50);
  timespec second = {1, 0};
  CHECK(sigtimedwait(&signals, nullptr, &second) == SIGUSR1, "another thread took the signal");
}

// The driver's own pool reserves addresses for twice the card, so the limit leaves room for that.
CASE(a_low_limit_on_addresses, "logs") {
  size_t pages = 0, available = 0, total = 0;
  FILE *status = fopen("/proc/self/statm", "r");
  CHECK(status && fscanf(status, "%zu", &pages) == 1, "cannot read /proc/self/statm");
  fclose(status);
  OK(cudaMemGetInfo(&available, &total));
  rlim_t bytes = pages * static_cast<size_t>(getpagesize()) + 3 * total;
  rlimit limit = {bytes, bytes};
  CHECK(setrlimit(RLIMIT_AS, &limit) == 0, "cannot set the limit");
  use_both_stores();
}
