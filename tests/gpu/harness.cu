#include "tests/gpu/harness.h"
#include "tests/gpu/kernels.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <execinfo.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

constexpr unsigned DEADLINE_S = 20;
constexpr int SKIPPED = 77;

struct Call {
  const char *file, *text;
  int line;
};

const Entry *entries;
const char *given_argument = "";
thread_local Call current_call = {"harness.cu", "start", 0};

void on_fatal_signal(int number) {
  dprintf(STDERR_FILENO, "%s in or after %s:%d: %s\n",
          number == SIGALRM ? "deadline passed" : strsignal(number), current_call.file,
          current_call.line, current_call.text);
  void *frames[32];
  backtrace_symbols_fd(frames, backtrace(frames, 32), STDERR_FILENO);
  _exit(128 + number);
}

const char *name_of(CUresult code) {
  const char *name = "unknown";
  return cuGetErrorName(code, &name) == CUDA_SUCCESS ? name : "unknown";
}

} // namespace

Entry::Entry(const char *entry_name, void (*entry_body)(), bool wants_cuda)
    : name(entry_name), body(entry_body), starts_cuda(wants_cuda), next(entries) {
  entries = this;
}

void note_call(const char *file, int line, const char *text) { current_call = {file, text, line}; }

void fail(const char *format, ...) {
  printf("%s:%d: %s: ", current_call.file, current_call.line, current_call.text);
  va_list values;
  va_start(values, format);
  vprintf(format, values);
  va_end(values);
  printf("\n");
  _exit(1);
}

void skip(const char *reason) {
  printf("%s\n", reason);
  _exit(SKIPPED);
}

void check_code(cudaError_t got, cudaError_t wanted) {
  if (got != wanted) fail("gave %s, not %s", cudaGetErrorName(got), cudaGetErrorName(wanted));
  if (got != cudaSuccess) cudaGetLastError();
}

void check_code(CUresult got, CUresult wanted) {
  if (got != wanted) fail("gave %s (%d), not %s", name_of(got), got, name_of(wanted));
}

void start_cuda() {
  OK(cudaSetDevice(0));
  load_kernels();
}

void set_deadline(unsigned seconds) { alarm(seconds); }

bool preloaded() {
  auto is_library = [](dl_phdr_info *object, size_t, void *) -> int {
    return strstr(object->dlpi_name, "libgpushim") != nullptr;
  };
  return dl_iterate_phdr(is_library, nullptr) != 0;
}

const char *argument() { return given_argument; }

int wait_for_child(int pid) {
  int status = 0;
  if (waitpid(pid, &status, 0) != pid) fail("waitpid failed");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int start_program(const char *name, const char *program_argument, bool with_library) {
  std::vector<char *> variables;
  for (char **variable = environ; *variable; ++variable)
    if (with_library || strstr(*variable, "LD_PRELOAD=") != *variable)
      variables.push_back(*variable);
  variables.push_back(nullptr);
  const char *words[] = {"/proc/self/exe", name, program_argument, nullptr};
  pid_t pid = 0;
  int error =
      posix_spawn(&pid, words[0], nullptr, nullptr, const_cast<char **>(words), variables.data());
  if (error) fail("cannot start %s: %s", name, strerror(error));
  return pid;
}

int run_program(const char *name, const char *program_argument, bool with_library) {
  return wait_for_child(start_program(name, program_argument, with_library));
}

double now() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

size_t resident_bytes() {
  size_t pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file || fscanf(file, "%*u %zu", &pages) != 1) fail("cannot read /proc/self/statm");
  fclose(file);
  return pages * static_cast<size_t>(getpagesize());
}

void sleep_ms(unsigned ms) { usleep(ms * 1000); }

size_t free_bytes() {
  size_t available = 0, total = 0;
  check_success(cudaMemGetInfo(&available, &total));
  return available;
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

cudaMemPool_t default_pool() {
  cudaMemPool_t pool = nullptr;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  return pool;
}

cudaMemPoolProps device_pool_properties() {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  return properties;
}

uint64_t pool_bytes(cudaMemPool_t pool, cudaMemPoolAttr attribute) {
  uint64_t bytes = 0;
  check_success(cudaMemPoolGetAttribute(pool, attribute, &bytes));
  return bytes;
}

CUcontext new_context() {
  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  OK(cuCtxCreate(&context, nullptr, 0, 0));
#else
  OK(cuCtxCreate(&context, 0, 0));
#endif
  OK(cuCtxPopCurrent(nullptr));
  return context;
}

void *plain_block(size_t bytes) {
  void *block = nullptr;
  if (cudaError_t code = cudaMalloc(&block, bytes))
    fail("%s for %zu bytes", cudaGetErrorName(code), bytes);
  return block;
}

void *ordered_block(size_t bytes, cudaStream_t stream) {
  void *block = nullptr;
  if (cudaError_t code = cudaMallocAsync(&block, bytes, stream))
    fail("%s for %zu bytes", cudaGetErrorName(code), bytes);
  return block;
}

int main(int count, char **words) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const Entry *entry = entries;
  while (entry && (count < 2 || strcmp(entry->name, words[1]) != 0)) entry = entry->next;
  if (!entry) {
    fprintf(stderr, "usage: %s NAME [ARGUMENT], where NAME is one of:\n", words[0]);
    for (entry = entries; entry; entry = entry->next) fprintf(stderr, "  %s\n", entry->name);
    return 2;
  }
  if (count > 2) given_argument = words[2];

  // The first backtrace loads a library, which a signal handler must not do.
  void *frame = nullptr;
  backtrace(&frame, 1);
  for (int number : {SIGALRM, SIGSEGV, SIGBUS, SIGABRT}) signal(number, on_fatal_signal);
  set_deadline(DEADLINE_S);

  if (entry->starts_cuda) start_cuda();
  entry->body();
  NOTE("exit");
  return 0;
}
