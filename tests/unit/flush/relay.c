#include "tests/unit/flush/hooks.h"

#include <pthread.h>

int relay(const struct link *next, uint64_t bytes) {
  volatile int result = next->call(next + 1, bytes); /* a tail call would leave no frame */
  return result;
}

struct job {
  struct link hook;
  int bytes, result;
};

static void *run_job(void *state) {
  struct job *job = state;
  job->result = relay(&job->hook, (uint64_t)job->bytes);
  return NULL;
}

int relay_on_a_thread(int (*hook)(const struct link *, uint64_t), int bytes) {
  struct job job = {{hook}, bytes, -1};
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_job, &job) == 0) pthread_join(thread, NULL);
  return job.result;
}

/* In place of libc10's report to the profiler. */
int64_t profiled_bytes;
void profile(void *address,
             int64_t bytes) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void profile(void *address, int64_t bytes) { profiled_bytes += address ? bytes : 0; }
