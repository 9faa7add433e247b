#include "shim/cuda/paging/inspector.h"

#include "pool/units.h"
#include "shim/base/clock.h"
#include "shim/base/kernel.h"
#include "shim/cuda/paging/kernels.h"

#include <string.h>
#include <sys/mman.h>

#define FIELD_BYTES(type, field) sizeof((struct type *)NULL)->field
_Static_assert(FIELD_BYTES(search_parameters, ranges) == FIELD_BYTES(inspection, ranges) &&
                   FIELD_BYTES(search_parameters, targets) == FIELD_BYTES(inspection, targets) &&
                   FIELD_BYTES(hash_parameters, spans) == FIELD_BYTES(inspection, hashed) &&
                   (int)HASH_BLOCKS == (int)HASH_PARTS,
               "the kernels take a whole round");

#define RECORDS_BYTES (CHANNELS * sizeof(struct inspection))

extern const char kernels_ptx[];

/* One for the process, since a digest outlasts the context that made it. */
static uint64_t key[5];
static bool has_key;

static void draw_key(void) {
  has_key = kernel_random(key, sizeof key);
  key[4] |= 1;
}

static CUresult register_records(struct inspector *inspector) {
  if (!inspector->records) {
    void *records =
        mmap(NULL, RECORDS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (records == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    (void)madvise(records, RECORDS_BYTES, MADV_DONTFORK);
    inspector->records = records;
  }
  memset(inspector->records, 0, RECORDS_BYTES);
  CUresult result = driver_table.cuMemHostRegister_v2(inspector->records, RECORDS_BYTES,
                                                      CU_MEMHOSTREGISTER_DEVICEMAP);
  if (result != CUDA_SUCCESS) return result;
  return driver_table.cuMemHostGetDevicePointer_v2(&inspector->records_on_card, inspector->records,
                                                   0);
}

CUresult inspector_load(struct inspector *inspector) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  KEEP_ERRNO;
  NO_CANCEL;
  pthread_once(&once, draw_key);
  CUmodule module = NULL;
  CUresult result = has_key ? register_records(inspector) : CUDA_ERROR_OPERATING_SYSTEM;
  if (result == CUDA_SUCCESS) result = driver_table.cuModuleLoadData(&module, kernels_ptx);
  if (result == CUDA_SUCCESS)
    result = driver_table.cuModuleGetFunction(&inspector->search, module, SEARCH_KERNEL);
  if (result == CUDA_SUCCESS)
    result = driver_table.cuModuleGetFunction(&inspector->hash, module, HASH_KERNEL);
  inspector->is_ready = result == CUDA_SUCCESS;
  return result;
}

static CUresult launch(CUfunction kernel, unsigned columns, unsigned rows, unsigned threads,
                       CUstream stream, void *parameters) {
  return driver_table.cuLaunchKernel(kernel, columns, rows, 1, threads, 1, 1, 0, stream,
                                     &parameters, NULL);
}

static CUresult search(CUfunction kernel, const struct inspection *round, CUdeviceptr on_card,
                       CUstream stream) {
  struct search_parameters parameters = {.pieces = on_card + offsetof(struct inspection, pieces),
                                         .holds = on_card + offsetof(struct inspection, holds),
                                         .is_named =
                                             on_card + offsetof(struct inspection, is_named),
                                         .range_count = round->range_count,
                                         .target_count = round->target_count};
  uint64_t start = UINT64_MAX;
  uint64_t end = 0;
  for (uint32_t i = 0; i < round->range_count; i++) {
    parameters.ranges[i] = round->ranges[i];
    start = lesser(start, round->ranges[i].address);
    end = greater(end, span_end(round->ranges[i]));
  }
  parameters.hull = (struct span){start, end - start};
  memcpy(parameters.targets, round->targets, round->target_count * sizeof(struct span));
  return launch(kernel, round->piece_count, 1, SEARCH_THREADS, stream, &parameters);
}

static CUresult hash(CUfunction kernel, const struct inspection *round, CUdeviceptr on_card,
                     CUstream stream) {
  struct hash_parameters parameters = {.parts = on_card + offsetof(struct inspection, parts)};
  memcpy(parameters.key, key, sizeof parameters.key);
  memcpy(parameters.spans, round->hashed, round->hashed_count * sizeof(struct span));
  return launch(kernel, HASH_BLOCKS, round->hashed_count, HASH_THREADS, stream, &parameters);
}

CUresult inspector_launch(const struct inspector *inspector, enum channel channel,
                          CUstream stream) {
  const struct inspection *round = &inspector->records[channel];
  CUdeviceptr on_card = inspector->records_on_card + channel * sizeof *round;
  bool searches = round->piece_count && round->range_count;
  CUresult result = searches ? search(inspector->search, round, on_card, stream) : CUDA_SUCCESS;
  if (result != CUDA_SUCCESS || !round->hashed_count) return result;
  result = hash(inspector->hash, round, on_card, stream);
  /* After a failure the caller may unmap the pieces. */
  if (result != CUDA_SUCCESS && searches) (void)driver_table.cuStreamSynchronize(stream);
  return result;
}
