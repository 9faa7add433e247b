// What every GPU case is written with. One process runs one case, under a deadline. A failed
// check, a crash and a hang each name the call they happened in.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

constexpr size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

struct Entry {
  Entry(const char *entry_name, void (*entry_body)(), bool wants_cuda);
  const char *name;
  void (*body)();
  bool starts_cuda;
  const Entry *next;
};

#define ENTRY(name, starts_cuda)                                                                   \
  static void name();                                                                              \
  static const Entry entry_##name(#name, name, starts_cuda);                                       \
  static void name()

// The runner reads the tags from the source; suite.py lists them.
#define CASE(name, tags) ENTRY(name, true)
// A case that begins before CUDA has started.
#define COLD_CASE(name, tags) ENTRY(name, false)
// A program that a case or the runner starts. It is not a case itself.
#define PROGRAM(name) ENTRY(name, true)
#define COLD_PROGRAM(name) ENTRY(name, false)

void note_call(const char *file, int line, const char *text);
void check_code(cudaError_t got, cudaError_t wanted);
void check_code(CUresult got, CUresult wanted);
inline void check_success(cudaError_t got) { check_code(got, cudaSuccess); }
inline void check_success(CUresult got) { check_code(got, CUDA_SUCCESS); }
[[noreturn]] void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void skip(const char *reason);

#define NOTE(text) note_call(__FILE__, __LINE__, text)
#define OK(...) (NOTE(#__VA_ARGS__), check_success(__VA_ARGS__))
// Also clears the runtime's last error, unless it is sticky.
#define RETURNS(wanted, ...) (NOTE(#__VA_ARGS__), check_code(__VA_ARGS__, wanted))
#define CHECK(condition, ...) (NOTE(#condition), (condition) ? (void)0 : fail(__VA_ARGS__))

// Starts CUDA and loads every kernel, since a lazy load would wait for a parked stream.
void start_cuda();
// Replaces the deadline of the process. Zero lifts it.
void set_deadline(unsigned seconds);
bool preloaded();
// What followed the name on the command line, or "".
const char *argument();
// Runs a PROGRAM of this binary and returns its exit status.
int run_program(const char *name, const char *program_argument, bool with_library);
int start_program(const char *name, const char *program_argument, bool with_library);
int wait_for_child(int pid);

// Seconds on a clock that all processes share.
double now();
size_t resident_bytes();
void sleep_ms(unsigned ms);
size_t free_bytes();
cudaStream_t new_stream();
cudaMemPool_t default_pool();
cudaMemPoolProps device_pool_properties();
uint64_t pool_bytes(cudaMemPool_t pool, cudaMemPoolAttr attribute);
CUcontext new_context();
inline CUdeviceptr address(const void *block) { return reinterpret_cast<CUdeviceptr>(block); }
inline void *pointer(CUdeviceptr block) { return reinterpret_cast<void *>(block); }

// Both fail the case at the caller's line.
#define PLAIN(bytes) (NOTE("cudaMalloc of " #bytes), plain_block(bytes))
#define ORDERED(bytes, stream) (NOTE("cudaMallocAsync of " #bytes), ordered_block(bytes, stream))
void *plain_block(size_t bytes);
void *ordered_block(size_t bytes, cudaStream_t stream);
