/* Process life: fork, exec, signals, exit, and unusual hosts. */
#include "tests/support/harness/program.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REPEATS = 100 };

static void work_a_little(void) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr plain = allocate(4 * MIB);
  CUdeviceptr ordered = allocate_on(4 * MIB, stream);
  use(plain, 4 * MIB, stream);
  use(ordered, 4 * MIB, stream);
  OK(cuMemFreeAsync(ordered, stream));
  OK(cuMemFree(plain));
  OK(cuStreamSynchronize(stream));
  OK(cuStreamDestroy(stream));
}

CASE(work_and_end, HELPER) { work_a_little(); }

CASE(a_child_forked_before_cuda_starts_has_its_own, ALWAYS, .env = {"GPUSHIM_IDLE=20ms"}) {
  int version = 0;
  void *function = NULL;
  OK(cuDriverGetVersion(&version));
  OK(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, NULL));
  pid_t child = fork();
  work_a_little();
  EVENTUALLY(taken_from(0) == 0);
  if (child) EQUAL(wait_for(child), 0);
}

static atomic_bool stopping;

static void *keep_working(void *unused) {
  while (!stopping) work_a_little();
  return unused;
}

CASE(a_child_forked_later_is_refused_and_exits, ALWAYS,
     .env = {"GPUSHIM_IDLE=1ms", "LSAN_OPTIONS=detect_leaks=0"}) {
  pthread_t worker;
  work_a_little();
  CUdeviceptr block = allocate(4 * MIB);
  /* The sanitizers' own allocator may be locked at a fork. */
  bool busy = !is_sanitized();
  if (busy) EXPECT(pthread_create(&worker, NULL, keep_working, NULL) == 0);
  for (int i = 0; i < REPEATS; i++) {
    pid_t child = fork();
    if (!child) {
      REFUSED(cuMemFree(block), NOT_INITIALIZED);
      REFUSED(cuMemAlloc(&block, 4 * MIB), NOT_INITIALIZED);
      REFUSED(cuMemAllocAsync(&block, 4 * MIB, NULL), NOT_INITIALIZED);
      exit(EXIT_SUCCESS);
    }
    EQUAL(wait_for(child), 0);
  }
  stopping = true;
  if (busy) pthread_join(worker, NULL);
  OK(cuMemFree(block));
}

CASE(exec_starts_afresh, ALWAYS) {
  work_a_little();
  exec_helper("work_and_end");
}

static CUdeviceptr left_for_atexit, left_for_destructor;

static void free_at_exit(void) { OK(cuMemFree(left_for_atexit)); }

__attribute__((destructor)) static void free_in_destructor(void) {
  if (!left_for_destructor) return;
  OK(cuMemFreeAsync(left_for_destructor, NULL));
  OK(cuMemFree(allocate(MIB)));
}

CASE(blocks_are_freed_during_exit, ALWAYS, BOTH_STORES) {
  EXPECT(atexit(free_at_exit) == 0);
  work_a_little();
  left_for_atexit = take(MIB, NULL);
  left_for_destructor = take(MIB, NULL);
}

static void take_the_card(void) { allocate(CARD); }

CASE(idle_memory_makes_way_during_exit, ALWAYS, .talks = true, BOTH_STORES) {
  EXPECT(atexit(take_the_card) == 0);
  start();
  give(take(IDLE_ALLOWANCE / 2, NULL), NULL);
  OK(cuCtxSynchronize());
}

// NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): not allowed, but many programs do it
static void exit_at_once(int signal_number) { exit(signal_number != SIGALRM); }

static void exit_after_us(unsigned us) {
  signal(SIGALRM, exit_at_once);
  ualarm(us, 0);
}

CASE(a_signal_handler_may_exit_amid_a_call, POOLING) {
  if (is_sanitized()) skip("the sanitizers' own locks may be held");
  pid_t children[40];
  for (unsigned i = 0; i < COUNT(children); i++) {
    if ((children[i] = fork())) continue;
    work_a_little();
    OK(cuMemFreeAsync(allocate_on(64 * MIB, NULL), NULL));
    exit_after_us(100 + 7 * i);
    for (;;) OK(cuMemFreeAsync(allocate_on(64 * MIB, NULL), NULL));
  }
  for (unsigned i = 0; i < COUNT(children); i++) EQUAL(wait_for(children[i]), 0);
}

CASE(such_an_exit_amid_a_wait_writes_the_files, POOL, .env = {"GPUSHIM_STATS=stats"}) {
  if (is_sanitized()) skip("the sanitizers' own locks may be held");
  pid_t child = fork();
  if (!child) {
    start();
    OK(sim_parked(NULL, allocate(MIB), MIB, GATE));
    exit_after_us(50000);
    OK(cuCtxSynchronize());
  }
  EQUAL(wait_for(child), 0);
  EQUAL(access("stats", R_OK), 0);
}

static void *start_the_library(void *own_id) {
  *(_Atomic pid_t *)own_id = gettid();
  start();
  return NULL;
}

static bool is_asleep(pid_t thread) {
  char text[512] = "";
  snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
  int file = open(text, O_RDONLY);
  EXPECT(file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0);
  return strstr(text, ") S ") != NULL;
}

/* The warning about the option finds its pipe full, which holds the start up. */
CASE(a_child_forked_amid_the_start_does_not_hang, POOL, .env = {"GPUSHIM_IDLE=banana"}) {
  if (is_sanitized()) skip("the sanitizers' own allocator may be locked at a fork");
  int ends[2];
  pthread_t starter;
  _Atomic pid_t starter_id = 0;
  int own_stderr = dup(STDERR_FILENO);
  EXPECT(pipe2(ends, O_NONBLOCK) == 0);
  while (write(ends[1], "full", 4) > 0) continue;
  EXPECT(fcntl(ends[1], F_SETFL, 0) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
  EXPECT(pthread_create(&starter, NULL, start_the_library, (void *)&starter_id) == 0);
  EVENTUALLY(starter_id && is_asleep(starter_id));
  pid_t child = fork();
  if (!child) {
    CUdeviceptr block = 0;
    close(STDERR_FILENO);
    _exit(cuMemAlloc(&block, MIB) == CUDA_SUCCESS);
  }
  EXPECT(dup2(own_stderr, STDERR_FILENO) >= 0);
  EQUAL(wait_for(child), 0);
  _exit(EXIT_SUCCESS);
}

CASE(a_driver_that_has_shut_down_is_not_an_error, ALWAYS, .env = {"GPUSHIM_IDLE=5ms"},
     BOTH_STORES) {
  work_a_little();
  CUdeviceptr block = take(MIB, NULL);
  sim_fail(NULL, 1, true, CUDA_ERROR_DEINITIALIZED);
  CUresult result = try_give(block, NULL);
  EXPECT(result == CUDA_ERROR_DEINITIALIZED || result == CUDA_SUCCESS);
  sleep_ms(50);
}

CASE(a_hundred_exits_with_work_queued, ALWAYS,
     .env = {"GPUSHIM_IDLE=1ms", "LSAN_OPTIONS=detect_leaks=0"}) {
  for (unsigned i = 0; i < REPEATS; i++) {
    pid_t child = fork();
    if (!child) {
      pthread_t worker;
      work_a_little();
      CUstream stream = new_stream();
      CUdeviceptr block = allocate_on(GIB, stream);
      OK(sim_parked(stream, block, GIB, GATE));
      OK(cuMemFreeAsync(block, stream));
      if (i % 2) {
        sim_open(GATE);
        EXPECT(pthread_create(&worker, NULL, keep_working, NULL) == 0 &&
               pthread_detach(worker) == 0);
      }
      sleep_ms(i % 3);
      exit(EXIT_SUCCESS);
    }
    EQUAL(wait_for(child), 0);
  }
}

CASE(the_idle_timer_does_not_delay_exit, POOL, .env = {"GPUSHIM_IDLE=1h"}) {
  work_a_little();
  EXPECT(taken_from(0) > 0);
}

CASE(our_thread_takes_no_signal, ALWAYS) {
  sigset_t signals;
  sigset_t before;
  work_a_little();
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  EXPECT(pthread_sigmask(SIG_BLOCK, &signals, &before) == 0);
  EXPECT(!sigismember(&before, SIGTERM));
  EXPECT(kill(getpid(), SIGTERM) == 0);
  sleep_ms(50);
  EQUAL(sigtimedwait(&signals, NULL, &(struct timespec){0}), SIGTERM);
}

CASE(a_low_limit_on_addresses, ALWAYS) {
  if (is_sanitized()) skip("the sanitizers need terabytes of addresses");
  const char *script = "ulimit -v 65536 && exec \"$0\" work_and_end";
  EQUAL(run_program((const char *[]){"sh", "-c", script, own_path(), NULL}), 0);
}

CASE(with_jemalloc, BARE | POOL,
     .each = {"PRELOAD=libjemalloc.so.2 libgpushim.so", "PRELOAD=libgpushim.so libjemalloc.so.2"}) {
  if (is_sanitized()) skip("the sanitizers replace malloc");
  if (!is_in("jemalloc", dlsym(RTLD_DEFAULT, "malloc"))) skip("jemalloc is not installed");
  work_a_little();
  EQUAL(sim_count_objects().blocks, running(POOL));
}
