// Times work on request, so that a bare and a preloaded process can take turns in short slices.
// Each line of input gets one line of output, which starts with "= ":
//
//   WORK SIZE ALLOCATOR SECONDS   microseconds for one operation; the work's blocks stay live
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
