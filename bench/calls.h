// The timed work of the benchmark, and the allocators that it runs on. Each kind of either
// registers itself by name, so a program offers whatever was linked into it.
#pragma once

#include "tests/gpu/kernels.h"

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Thread-safe. A failure ends the program.
class Allocator {
public:
  virtual ~Allocator() = default;
  virtual void *allocate(size_t bytes, cudaStream_t stream) = 0;
  virtual void free(void *block, size_t bytes, cudaStream_t stream) = 0;
};

class Work {
public:
  virtual ~Work() = default;
  // Runs for about this long and gives the seconds for one operation. Leaves the device idle.
  virtual double slice(double seconds) = 0;
};

// A synchronise would make a pool give its memory back, and end the steady state.
void wait_by_polling(cudaStream_t stream);

// Work that one thread repeats on one stream.
class Loop : public Work {
public:
  Loop(Allocator &from, size_t work_size) : allocator(from), size(work_size) {}
  double slice(double seconds) override;
  virtual void repeat(size_t count) = 0;

  Allocator &allocator;
  const size_t size;
  const cudaStream_t stream = new_stream();
};

// Work that is timed once, and frees all that it allocates. It gives the seconds for each part.
using Times = std::vector<double>;
using Trial = Times (*)(Allocator &, cudaStream_t);
const std::map<std::string, Trial> &trial_kinds();

using MakeAllocator = std::function<std::unique_ptr<Allocator>()>;
using MakeWork = std::function<std::unique_ptr<Work>(Allocator &, size_t)>;
std::map<std::string, MakeAllocator> &allocator_kinds();
std::map<std::string, MakeWork> &work_kinds();

template <typename Kind> struct AllocatorKind {
  explicit AllocatorKind(const char *name) {
    allocator_kinds()[name] = [] { return std::make_unique<Kind>(); };
  }
};

template <typename Kind> struct WorkKind {
  explicit WorkKind(const char *name) {
    work_kinds()[name] = [](Allocator &from, size_t size) {
      return std::make_unique<Kind>(from, size);
    };
  }
};

// As OK, but success costs one comparison.
#define TIMED(call)                                                                                \
  do {                                                                                             \
    if (cudaError_t timed_code = (call)) NOTE(#call), check_success(timed_code);                   \
  } while (0)
