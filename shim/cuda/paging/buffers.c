#include "shim/cuda/paging/buffers.h"

#include "shim/base/thread.h"
#include "shim/base/wait.h"
#include "shim/cuda/context.h"
#include "shim/neighbours/host_room.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * MIB)
/* The least to start a thread for. Clearing it takes some ms, far longer than the start. */
#define LEAST_SHARE (16 * MIB)
enum { TOUCHERS_MAX = 8, SMALL_PAGE = 4096 };
enum { ADVICE_POPULATE_WRITE = 23 }; /* from Linux 5.14 */

struct buffer {
  char *start;
  uint64_t bytes;
  const struct device *device;
  struct context *context; /* that it was last registered in, or null */
  uint64_t context_id;
  struct buffer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers;

static char *map_aligned(uint64_t bytes) {
  char *mapped =
      mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  size_t head = -(uintptr_t)mapped % HUGE_PAGE;
  char *start = mapped + head;
  if (head) munmap(mapped, head);
  munmap(start + bytes, HUGE_PAGE - head);
  (void)madvise(start, bytes, MADV_HUGEPAGE);
  (void)madvise(start, bytes, MADV_DONTFORK);
  return start;
}

/* The kernel clears each page at its first touch, which is most of a buffer's cost. */
struct touching {
  char *start;
  uint64_t bytes;
  _Atomic uint64_t taken;
  atomic_uint helpers;
};

static void touch_pages(struct touching *job) {
  for (uint64_t at; (at = atomic_fetch_add(&job->taken, HUGE_PAGE)) < job->bytes;) {
    if (madvise(job->start + at, HUGE_PAGE, ADVICE_POPULATE_WRITE) == 0) continue;
    for (uint64_t i = 0; i < HUGE_PAGE; i += SMALL_PAGE) ((volatile char *)job->start)[at + i] = 0;
  }
}

static void *help_touch(void *argument) {
  struct touching *job = argument;
  touch_pages(job);
  if (atomic_fetch_sub(&job->helpers, 1) == 1) wake_all(&job->helpers);
  return NULL;
}

static void touch(const struct buffer *buffer) {
  cpu_set_t cpus;
  uint64_t threads = lesser(TOUCHERS_MAX, buffer->bytes / LEAST_SHARE);
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    threads = lesser(threads, (uint64_t)CPU_COUNT(&cpus));
  struct touching job = {.start = buffer->start, .bytes = buffer->bytes};
  for (uint64_t i = 1; i < threads; i++) {
    job.helpers++;
    if (!thread_start("gpushim-touch", help_touch, &job)) job.helpers--;
  }
  touch_pages(&job);
  for (unsigned left; (left = job.helpers);) (void)wait_while(&job.helpers, left, WAIT_FOREVER);
}

static CUresult register_in(struct context *context, struct buffer *buffer) {
  CUresult result =
      driver_table.cuMemHostRegister_v2(buffer->start, buffer->bytes, CU_MEMHOSTREGISTER_PORTABLE);
  if (result != CUDA_SUCCESS) return result;
  buffer->context = context;
  buffer->context_id = context->id;
  return CUDA_SUCCESS;
}

static bool is_registered(const struct buffer *buffer) {
  return buffer->context && buffer->context->id == buffer->context_id;
}

static void add(struct buffer *buffer) {
  SCOPED_LOCK(&lock);
  buffer->next = buffers;
  buffers = buffer;
}

/* Both happen in one scope, so that if the context ends, buffers_adopt finds the buffer listed. */
static CUresult register_and_add(struct buffer *buffer) {
  struct context *context = channels_home(buffer->device);
  struct context_scope scope;
  CUresult result =
      context ? context_enter(context, SCOPE_CURRENT, &scope) : CUDA_ERROR_INVALID_CONTEXT;
  if (result != CUDA_SUCCESS) return result;
  result = register_in(context, buffer);
  if (result == CUDA_SUCCESS) add(buffer);
  context_leave(&scope);
  return result;
}

int buffer_create(void *device, uint64_t bytes, uint64_t *address) {
  KEEP_ERRNO;
  struct buffer *buffer = malloc(sizeof *buffer);
  char *start = buffer ? map_aligned(bytes) : NULL;
  if (!start) {
    free(buffer);
    return STATUS_FULL;
  }
  *buffer = (struct buffer){.start = start, .bytes = bytes, .device = device};
  touch(buffer);
  CUresult result = register_and_add(buffer);
  if (result != CUDA_SUCCESS) {
    munmap(start, bytes);
    free(buffer);
    return (int)result;
  }
  host_room_take(HOST_BUFFERS, bytes);
  *address = (uintptr_t)start;
  return STATUS_OK;
}

/* The link to the buffer around `address`, or the list's null end. Hold the lock. */
static struct buffer **link_to(uint64_t address) {
  struct buffer **link = &buffers;
  while (*link && address - (uintptr_t)(*link)->start >= (*link)->bytes) link = &(*link)->next;
  return link;
}

static struct buffer *take(uint64_t address) {
  SCOPED_LOCK(&lock);
  struct buffer **link = link_to(address);
  struct buffer *buffer = *link;
  if (buffer) *link = buffer->next;
  return buffer;
}

static bool unregister(const struct buffer *buffer) {
  struct context_scope scope;
  if (!is_registered(buffer)) return true;
  if (context_enter(buffer->context, SCOPE_CURRENT, &scope) != CUDA_SUCCESS)
    return !is_registered(buffer);
  bool is_done =
      !is_registered(buffer) || driver_table.cuMemHostUnregister(buffer->start) == CUDA_SUCCESS;
  context_leave(&scope);
  return is_done;
}

/* Memory that the driver still has registered must keep its addresses, or the driver would take the
 * program's next allocation there for it. So a failure gets a second try. */
void buffer_release(void *device, uint64_t address, uint64_t bytes) {
  (void)device;
  KEEP_ERRNO;
  struct buffer *buffer = take(address);
  if (!buffer) return;
  bool is_ours = unregister(buffer);
  if (is_ours || unregister(buffer)) {
    host_room_give(HOST_BUFFERS, bytes);
    munmap(buffer->start, bytes);
  }
  free(buffer);
}

void *buffer_pointer(uint64_t address) {
  SCOPED_LOCK(&lock);
  const struct buffer *buffer = *link_to(address);
  return buffer ? buffer->start + (address - (uintptr_t)buffer->start) : NULL;
}

void buffers_adopt(struct context *context) {
  SCOPED_LOCK(&lock);
  for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
    if (buffer->device == context->device && !is_registered(buffer))
      (void)register_in(context, buffer);
}
