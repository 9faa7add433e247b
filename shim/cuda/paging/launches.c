#include "shim/cuda/paging/launches.h"

#include "shim/base/scope.h"
#include "shim/cuda/capture.h"

#include <stdlib.h>
#include <string.h>

enum { PARAMETERS_MAX = 56, KERNEL_BITS = 12, WORDS_MAX = 512 };
/* Matrix products, convolutions and attention keep tiles in more shared memory than this. */
#define TILE_BYTES (16 * KIB)
/* Longer arguments hold a list of tensors, as an optimiser's do. */
#define LIST_BYTES (2 * KIB)

struct kernel {
  CUfunction function;
  uint64_t generation;
  uint32_t shared_bytes;
  uint16_t count;
  uint16_t sizes[PARAMETERS_MAX];
};

atomic_bool follows_launches;
static _Atomic uint64_t generation = 1;
static pthread_mutex_t kernels_lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *kernels; /* a cache, by a hash of the handle */

void launches_forget_kernels(void) { generation++; }

/* A launch takes either kind of handle. */
static struct kernel describe(CUfunction function) {
  struct kernel kernel = {.function = function, .generation = generation};
  size_t offset = 0;
  size_t bytes = 0;
  int shared_bytes = 0;
  CUdevice ordinal = 0;
  bool is_kernel =
      driver_table.cuKernelGetParamInfo((CUkernel)function, 0, &offset, &bytes) == CUDA_SUCCESS;
  while (kernel.count < PARAMETERS_MAX &&
         (is_kernel
              ? driver_table.cuKernelGetParamInfo((CUkernel)function, kernel.count, &offset, &bytes)
              : driver_table.cuFuncGetParamInfo(function, kernel.count, &offset, &bytes)) ==
             CUDA_SUCCESS)
    kernel.sizes[kernel.count++] = (uint16_t)lesser(bytes, UINT16_MAX);
  if (is_kernel && driver_table.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS)
    (void)driver_table.cuKernelGetAttribute(&shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                                            (CUkernel)function, ordinal);
  else if (kernel.count)
    (void)driver_table.cuFuncGetAttribute(&shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                                          function);
  kernel.shared_bytes = (uint32_t)shared_bytes;
  return kernel;
}

static struct kernel look_up(CUfunction function) {
  size_t place = (uintptr_t)function * UINT64_C(0x9e3779b97f4a7c15) >> (64 - KERNEL_BITS);
  {
    SCOPED_LOCK(&kernels_lock);
    if (!kernels) kernels = calloc(1U << KERNEL_BITS, sizeof *kernels);
    if (kernels && kernels[place].function == function && kernels[place].generation == generation)
      return kernels[place];
  }
  struct kernel kernel = describe(function);
  SCOPED_LOCK(&kernels_lock);
  if (kernels) kernels[place] = kernel;
  return kernel;
}

struct words {
  uint64_t list[WORDS_MAX];
  size_t count, bytes;
};

/* Any aligned 8 bytes may be an address, and some are padding that was never written. */
__attribute__((no_sanitize_address)) static void collect(struct words *words, const char *argument,
                                                         size_t bytes) {
  words->bytes += bytes;
  for (size_t at = 0; argument && at + sizeof(uint64_t) <= bytes && words->count < WORDS_MAX;
       at += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, argument + at, sizeof word);
    if (word >> 32 && !(word >> 49)) words->list[words->count++] = word;
  }
}

static void collect_buffer(struct words *words, void **extra) {
  const char *buffer = NULL;
  const size_t *bytes = NULL;
  for (; *extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE;
       extra += 2)
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = extra[1];
    else
      bytes = extra[1];
  if (bytes) collect(words, buffer, *bytes);
}

/* A launch that is being captured does not run now. */
void launch_inspect(CUfunction function, uint64_t threads, unsigned shared_bytes, void **parameters,
                    void **extra) {
  if (!function || !devices() || capture_is_running()) return;
  KEEP_ERRNO;
  struct kernel kernel = look_up(function);
  struct words words;
  words.count = words.bytes = 0;
  for (size_t i = 0; parameters && i < kernel.count; i++)
    collect(&words, parameters[i], kernel.sizes[i]);
  if (!parameters && extra) collect_buffer(&words, extra);
  bool is_tiled = (uint64_t)shared_bytes + kernel.shared_bytes > TILE_BYTES;
  struct launch launch = {words.list, words.count, threads, is_tiled,
                          !is_tiled && words.bytes > LIST_BYTES};
  for (struct device *device = devices(); device && words.count; device = device->next)
    if (pool_follows_uses(device->pool)) pool_before_launch(device->pool, &launch);
}
