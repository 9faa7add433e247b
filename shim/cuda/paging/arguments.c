#include "shim/cuda/paging/arguments.h"

#include "shim/base/scope.h"
#include "shim/cuda/paging/work.h"

#include <stdlib.h>

/* Matrix products, convolutions and attention keep tiles in more shared memory than this. */
#define TILE_BYTES (16 * KIB)
/* The driver refuses more. */
#define ARGUMENT_BYTES_MAX (32 * KIB)
#define UNREADABLE "the driver does not describe a kernel's parameters"
enum { BUCKET_BITS = 10 };

/* A kernel's parameter that is long enough to hold a pointer. */
struct parameter {
  uint32_t index, offset, bytes;
};

struct kernel {
  CUfunction function;
  struct kernel *next;
  bool is_readable;
  uint32_t shared_bytes, count;
  struct parameter parameters[];
};

/* A hash table of kernels. Each thread has its own, so that a launch takes no lock. */
struct kernels {
  uint64_t generation;
  struct kernel *buckets[1 << BUCKET_BITS];
};

static _Atomic uint64_t generation;
static _Thread_local struct kernels *own __attribute__((tls_model("initial-exec")));
static pthread_key_t thread_end;
static bool has_thread_end;

void work_forget_kernels(void) { generation++; }

static void empty(struct kernels *kernels) {
  for (size_t i = 0; i < 1U << BUCKET_BITS; i++)
    for (struct kernel *kernel; (kernel = kernels->buckets[i]); free(kernel))
      kernels->buckets[i] = kernel->next;
}

static void end_thread(void *kernels) {
  empty(kernels);
  free(kernels);
  own = NULL;
}

static void create_key(void) { has_thread_end = pthread_key_create(&thread_end, end_thread) == 0; }

static struct kernels *own_kernels(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (own) return own;
  pthread_once(&once, create_key);
  own = calloc(1, sizeof *own);
  if (own && has_thread_end) (void)pthread_setspecific(thread_end, own);
  return own;
}

static CUresult ask(CUfunction function, bool is_kernel, size_t index,
                    struct parameter *parameter) {
  size_t offset = 0;
  size_t bytes = 0;
  CUresult result =
      is_kernel ? driver_table.cuKernelGetParamInfo((CUkernel)function, index, &offset, &bytes)
                : driver_table.cuFuncGetParamInfo(function, index, &offset, &bytes);
  *parameter = (struct parameter){(uint32_t)index, (uint32_t)offset, (uint32_t)bytes};
  return result;
}

static uint32_t static_shared_bytes(CUfunction function, bool is_kernel) {
  int bytes = 0;
  CUdevice ordinal = 0;
  if (!is_kernel)
    (void)driver_table.cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  else if (driver_table.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS)
    (void)driver_table.cuKernelGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                                            (CUkernel)function, ordinal);
  return (uint32_t)bytes;
}

/* The driver gives CUDA_ERROR_INVALID_VALUE for the index after the last parameter; any other error
 * leaves the parameters unknown. Null if the host, or the card that loads the code, has no
 * memory. */
static struct kernel *describe(CUfunction function) {
  struct parameter parameter;
  CUresult as_kernel = ask(function, true, 0, &parameter);
  bool is_kernel = as_kernel == CUDA_SUCCESS;
  CUresult result = is_kernel ? as_kernel : ask(function, false, 0, &parameter);
  if (as_kernel == CUDA_ERROR_OUT_OF_MEMORY ||
      (as_kernel == CUDA_ERROR_INVALID_VALUE && result == CUDA_ERROR_INVALID_HANDLE))
    result = as_kernel;
  struct kernel *kernel = calloc(1, sizeof *kernel);
  while (kernel && result == CUDA_SUCCESS) {
    if (parameter.bytes >= sizeof(uint64_t)) {
      struct kernel *longer =
          realloc(kernel, sizeof *kernel + (kernel->count + 1) * sizeof parameter);
      if (!longer) free(kernel);
      if ((kernel = longer)) kernel->parameters[kernel->count++] = parameter;
    }
    result = ask(function, is_kernel, (size_t)parameter.index + 1, &parameter);
  }
  if (!kernel || result == CUDA_ERROR_OUT_OF_MEMORY) {
    free(kernel);
    return NULL;
  }
  kernel->function = function;
  kernel->is_readable = result == CUDA_ERROR_INVALID_VALUE;
  if (kernel->count) kernel->shared_bytes = static_shared_bytes(function, is_kernel);
  return kernel;
}

/* The generation is read before the driver is asked, so an answer that is older than an unload is
 * dropped with the others. */
static const struct kernel *look_up(CUfunction function) {
  struct kernels *kernels = own_kernels();
  if (!kernels) return NULL;
  uint64_t now = generation;
  if (kernels->generation != now) {
    empty(kernels);
    kernels->generation = now;
  }
  struct kernel **bucket =
      &kernels->buckets[(uintptr_t)function * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
  struct kernel *kernel = *bucket;
  while (kernel && kernel->function != function) kernel = kernel->next;
  if (kernel) return kernel;
  KEEP_ERRNO;
  if ((kernel = describe(function))) {
    kernel->next = *bucket;
    *bucket = kernel;
  }
  return kernel;
}

static void read_list(struct usage *usage, const struct kernel *kernel, void **parameters,
                      struct word first) {
  if (!kernel->is_readable) usage->blind_spot = UNREADABLE;
  for (uint32_t i = 0; i < kernel->count; i++) {
    const struct parameter *parameter = &kernel->parameters[i];
    const char *start = parameters[parameter->index];
    first.offset = (uint32_t)round_up(parameter->offset, sizeof(uint64_t));
    uint32_t skipped = first.offset - parameter->offset;
    if (start) (void)usage_scan(usage, start + skipped, parameter->bytes - skipped, first);
  }
}

static void read_buffer(struct usage *usage, void **extra, struct word first) {
  const void *buffer = NULL;
  const size_t *bytes = NULL;
  for (; *extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE;
       extra += 2)
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = extra[1];
    else
      bytes = extra[1];
  if (buffer && bytes && *bytes <= ARGUMENT_BYTES_MAX)
    (void)usage_scan(usage, buffer, *bytes, first);
  else if (buffer || *extra != CU_LAUNCH_PARAM_END)
    usage->blind_spot = "a launch passes its arguments in a way that gpushim does not know";
}

void arguments_read(struct usage *usage, CUfunction function, unsigned shared_bytes,
                    void **parameters, void **extra) {
  if (!function || (!parameters && !extra)) return;
  const struct kernel *kernel = look_up(function);
  if (!kernel) {
    usage->failure = CUDA_ERROR_OUT_OF_MEMORY;
    return;
  }
  bool is_tiled = (uint64_t)shared_bytes + kernel->shared_bytes > TILE_BYTES;
  struct word first = {.passes = is_tiled ? TILED_PASSES : 1};
  if (parameters) read_list(usage, kernel, parameters, first);
  if (extra) read_buffer(usage, extra, first);
}
