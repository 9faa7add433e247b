#include "shim/cuda/host_pages.h"

#include "pool/pool.h"
#include "shim/base/counters.h"
#include "shim/base/scope.h"
#include "shim/driver/host_locations.h"
#include "shim/neighbours/host_room.h"

#include <search.h>
#include <stdlib.h>

struct host_page {
  uint64_t handle, bytes;
  CUdevice device;
  unsigned location;
};

/* Held across a release, after which the driver may give the handle to another thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *pages; /* a tree of struct host_page */

/* Where each card's search begins. A full node makes the kernel reclaim before it refuses, so it is
 * passed over until one of our pages has left it. */
static atomic_uint starts[DEVICES_MAX];

static int by_handle(const void *first, const void *second) {
  const struct host_page *a = first, *b = second;
  return (a->handle > b->handle) - (a->handle < b->handle);
}

static bool remember(struct host_page *page) {
  SCOPED_LOCK(&lock);
  return tsearch(page, &pages, by_handle);
}

bool host_page_create(CUdevice device, uint64_t bytes, uint64_t *handle) {
  struct host_page *page = malloc(sizeof *page);
  if (!page) return false;
  unsigned location = starts[device];
  CUmemGenericAllocationHandle created = 0;
  if (host_locations_create(device, bytes, &location, &created) == CUDA_SUCCESS) {
    *page = (struct host_page){created, bytes, device, location};
    if (remember(page)) {
      starts[device] = location;
      host_room_take(HOST_PAGES, bytes);
      *handle = created;
      return true;
    }
    (void)driver_table.cuMemRelease(created);
  }
  free(page);
  return false;
}

int host_page_release(uint64_t handle) {
  SCOPED_LOCK(&lock);
  void *const *node = tfind(&(struct host_page){.handle = handle}, &pages, by_handle);
  if (!node) return STATUS_DECLINED;
  CUresult result = driver_table.cuMemRelease(handle);
  if (result != CUDA_SUCCESS) return (int)result;
  struct host_page *page = *node;
  if (page->location < starts[page->device]) starts[page->device] = page->location;
  host_room_give(HOST_PAGES, page->bytes);
  (void)tdelete(page, &pages, by_handle);
  free(page);
  return STATUS_OK;
}
