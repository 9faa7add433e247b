// Times work on request, so that a bare and a preloaded process can take turns in short slices.
// Each line of input gets one line of output, which starts with "= ":
//
//   WORK SIZE ALLOCATOR SECONDS   microseconds for one operation; the work's blocks stay live
//   once TRIAL ALLOCATOR          seconds for each part of the trial, on a new allocator
//   clear                         "done", once all blocks are freed
#include "bench/calls.h"

#include <cstdio>
#include <cstring>

namespace {

struct Running {
  std::unique_ptr<Allocator> allocator;
  std::unique_ptr<Work> work;
};

template <typename Make> const Make &find(const std::map<std::string, Make> &kinds, char *name) {
  CHECK(kinds.count(name), "this program has no '%s'", name);
  return kinds.at(name);
}

void run_trial(char *name, char *allocator_name) {
  std::unique_ptr<Allocator> allocator = find(allocator_kinds(), allocator_name)();
  cudaStream_t stream = new_stream();
  Times times = find(trial_kinds(), name)(*allocator, stream);
  // The next trial, in this process or another, finds an empty card.
  OK(cudaDeviceSynchronize());
  allocator.reset();
  OK(cudaStreamDestroy(stream));
  OK(cudaMemPoolTrimTo(default_pool(), 0));
  printf("=");
  for (double time : times) printf(" %.6g", time);
  printf("\n");
}

} // namespace

std::map<std::string, MakeAllocator> &allocator_kinds() {
  static std::map<std::string, MakeAllocator> kinds;
  return kinds;
}

std::map<std::string, MakeWork> &work_kinds() {
  static std::map<std::string, MakeWork> kinds;
  return kinds;
}

void wait_by_polling(cudaStream_t stream) {
  cudaError_t code = cudaErrorNotReady;
  NOTE("cudaStreamQuery");
  while (code == cudaErrorNotReady) code = cudaStreamQuery(stream);
  check_success(code);
  cudaGetLastError();
}

double Loop::slice(double seconds) {
  // Untimed: takes the card over from the other process, and sizes a batch so that reading the
  // clock costs nothing.
  size_t batch = 1;
  for (double start = now(); now() - start < seconds / 5;) {
    double before = now();
    repeat(batch);
    if (now() - before < 100e-6) batch *= 2;
  }
  size_t count = 0;
  double start = now(), elapsed = 0;
  for (; elapsed < seconds; elapsed = now() - start, count += batch) repeat(batch);
  wait_by_polling(stream);
  return elapsed / double(count);
}

PROGRAM(serve) {
  std::map<std::string, Running> running;
  char line[200], work[40], allocator[40];
  size_t size = 0;
  double seconds = 0;
  for (set_deadline(0); fgets(line, sizeof line, stdin); set_deadline(0)) {
    set_deadline(10);
    if (strcmp(line, "clear\n") == 0) {
      running.clear();
      OK(cudaDeviceSynchronize());
      puts("= done");
      continue;
    }
    if (sscanf(line, "once %39s %39s", work, allocator) == 2) {
      run_trial(work, allocator);
      continue;
    }
    CHECK(sscanf(line, "%39s %zu %39s %lf", work, &size, allocator, &seconds) == 4 && seconds > 0,
          "cannot read the request %s", line);
    Running &entry = running[std::string(work) + std::to_string(size) + allocator];
    if (!entry.work) {
      entry.allocator = find(allocator_kinds(), allocator)();
      entry.work = find(work_kinds(), work)(*entry.allocator, size);
    }
    printf("= %.6g\n", entry.work->slice(seconds) * 1e6);
  }
}
