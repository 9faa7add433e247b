/* As in MAX, a free reaches the driver only after an event has fired, and while one event is
 * outstanding, later frees wait for the next free to give them theirs. For one thread. */
#include "tests/support/guests/max.h"

#include <cuda.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct buffer {
  CUstream stream;
  CUdeviceptr address;
  CUmemGenericAllocationHandle pages;
  struct buffer *next;
};

static struct buffer *waiting, *fenced;
/* Programs end with buffers that they still hold, which the leak check must be able to find. */
static void *volatile handed_out[1024];
static size_t handed_count;
static CUevent fence;
static int errors;

int max_errors_held(void) { return errors; }

static const char *error_of(CUresult result) {
  if (result == CUDA_SUCCESS) return NULL;
  errors++;
  return strdup(result == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA call failed: CUDA_ERROR_OUT_OF_MEMORY"
                                                   : "CUDA call failed");
}

void AsyncRT_DeviceContext_strfree(const char *error) {
  errors--;
  free((void *)error);
}

static void reap(void) {
  if (!fenced || cuEventQuery(fence) != CUDA_SUCCESS) return;
  while (fenced) {
    struct buffer *buffer = fenced;
    fenced = buffer->next;
    if (buffer->pages ? cuMemRelease(buffer->pages) : cuMemFree(buffer->address)) abort();
    free(buffer);
  }
}

/* With MAX_STORE=pages, large buffers come from cuMemCreate, and have no address. */
static CUresult take(struct buffer *buffer, size_t bytes) {
  const char *store = getenv("MAX_STORE");
  if (!store || strcmp(store, "pages") != 0 || bytes < (size_t)1 << 30)
    return cuMemAlloc(&buffer->address, bytes);
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  return cuMemCreate(&buffer->pages, bytes, &properties, 0);
}

const char *AsyncRT_DeviceContext_createBuffer_async(void **buffer, void **address, void *context,
                                                     size_t count, size_t each) {
  reap();
  struct buffer made = {.stream = context};
  CUresult result = take(&made, count * each);
  if (result != CUDA_SUCCESS) return error_of(result);
  *buffer = malloc(sizeof made);
  if (!*buffer) abort();
  handed_out[handed_count++ % (sizeof handed_out / sizeof *handed_out)] = *buffer;
  memcpy(*buffer, &made, sizeof made);
  memcpy((void *)address, &made.address, sizeof *address);
  return NULL;
}

void AsyncRT_DeviceBuffer_release(void *buffer) {
  struct buffer *freed = buffer;
  freed->next = waiting;
  waiting = freed;
  reap();
  if (fenced) return;
  if (!fence && cuEventCreate(&fence, CU_EVENT_DISABLE_TIMING)) abort();
  if (cuEventRecord(fence, freed->stream)) abort();
  fenced = waiting;
  waiting = NULL;
}

const char *AsyncRT_DeviceContext_synchronize(void *context) {
  return error_of(cuStreamSynchronize(context));
}
