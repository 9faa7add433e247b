/* The hooks that bind a block to a multicast object or a logical endpoint, which exports the block.
 *
 * The driver binds one allocation at a time, and a block of the arena may span many. So such a
 * block is bound page by page, all or nothing. */
#include "shim/cuda/device.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

#include <pthread.h>
#include <stdlib.h>

struct binding {
  enum { TO_MULTICAST, TO_MULTICAST_V2, TO_ENDPOINT } kind;
  uint64_t object;
  CUdevice ordinal; /* TO_MULTICAST names none, and gets the block's */
  uint64_t offset, address, bytes;
  unsigned long long flags;
};

/* cuMulticastUnbind must repeat the extent of each bind, so the parts of a split one are kept. An
 * endpoint's unbind may enclose many. */
struct split {
  struct split *next;
  struct binding whole;
  size_t count;
  uint64_t lengths[];
};

static struct split *splits;
static pthread_mutex_t splits_lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult bind_part(const struct binding *whole, uint64_t start, uint64_t bytes) {
  uint64_t offset = whole->offset + start;
  uint64_t address = whole->address + start;
  if (whole->kind == TO_MULTICAST)
    return driver()->cuMulticastBindAddr(whole->object, offset, address, bytes, whole->flags);
  if (whole->kind == TO_MULTICAST_V2)
    return driver()->cuMulticastBindAddr_v2(whole->object, whole->ordinal, offset, address, bytes,
                                            whole->flags);
  return driver()->cuLogicalEndpointBindAddr((cuuint32_t)whole->object, whole->ordinal, offset,
                                             (void *)(uintptr_t)address, bytes, whole->flags);
}

/* Frees the record. Returns the first error. */
static CUresult unbind_parts(struct split *split) {
  const struct binding *whole = &split->whole;
  CUresult first = CUDA_SUCCESS;
  uint64_t offset = whole->offset;
  for (size_t i = 0; i < split->count; offset += split->lengths[i++]) {
    CUresult result =
        whole->kind == TO_ENDPOINT
            ? driver()->cuLogicalEndpointUnbind((cuuint32_t)whole->object, whole->ordinal, offset,
                                                split->lengths[i])
            : driver()->cuMulticastUnbind(whole->object, whole->ordinal, offset, split->lengths[i]);
    if (first == CUDA_SUCCESS) first = result;
  }
  free(split);
  return first;
}

/* Puts `replacement`, which may be null, in the place of the record of this multicast binding, and
 * returns that record or null. */
static struct split *exchange_split(const struct binding *whole, struct split *replacement) {
  pthread_mutex_lock(&splits_lock);
  struct split **link = &splits;
  for (; *link; link = &(*link)->next) {
    const struct binding *other = &(*link)->whole;
    if (other->object == whole->object && other->ordinal == whole->ordinal &&
        other->offset == whole->offset && other->bytes == whole->bytes)
      break;
  }
  struct split *found = *link;
  if (found) *link = found->next;
  if (replacement) {
    replacement->next = splits;
    splits = replacement;
  }
  pthread_mutex_unlock(&splits_lock);
  return found;
}

/* The driver describes the page that the address is on. */
static uint64_t bytes_to_page_end(uint64_t address) {
  CUdeviceptr start = 0;
  size_t bytes = 0;
  bool known = driver()->cuMemGetAddressRange_v2(&start, &bytes, address) == CUDA_SUCCESS;
  return known ? start + bytes - address : SLOT_BYTES - address % SLOT_BYTES;
}

static CUresult bind_pages(const struct binding *whole, struct split **record) {
  size_t most = whole->bytes / SLOT_BYTES + 2;
  struct split *split = malloc(sizeof *split + most * sizeof *split->lengths);
  if (!split) return CUDA_ERROR_OUT_OF_MEMORY;
  split->whole = *whole;
  split->count = 0;
  for (uint64_t done = 0; done < whole->bytes; done += split->lengths[split->count++]) {
    uint64_t bytes = lesser(whole->bytes - done, bytes_to_page_end(whole->address + done));
    CUresult result = bind_part(whole, done, bytes);
    if (result != CUDA_SUCCESS) {
      (void)unbind_parts(split);
      return result;
    }
    split->lengths[split->count] = bytes;
  }
  *record = split;
  return CUDA_SUCCESS;
}

/* Sets `record` if the binding is of the arena, and was made. */
static CUresult bind_block(struct binding *whole, struct split **record) {
  for (struct device *device = devices(); device && whole->bytes; device = device->next) {
    pool_pin(device->pool, (struct span){whole->address, lesser(whole->bytes, device->card.total)});
    struct block_info block;
    int status = pool_describe(device->pool, whole->address, &block);
    if (status == STATUS_DECLINED) continue;
    /* The driver would let it reach freed memory, or the next block. */
    if (status != STATUS_OK || whole->bytes > block.address + block.bytes - whole->address)
      return CUDA_ERROR_INVALID_VALUE;
    if (whole->kind == TO_MULTICAST) whole->ordinal = device->card.ordinal;
    pool_note_export(device->pool, block.address);
    if (pool_in_arena(device->pool, whole->address)) return bind_pages(whole, record);
  }
  return bind_part(whole, 0, whole->bytes);
}

static CUresult try_bind(struct binding whole) {
  if (!shim_is_active()) return bind_part(&whole, 0, whole.bytes);
  struct split *record = NULL;
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = bind_block(&whole, &record);
  gate_leave();
  /* An earlier record is of an object that was released while bound, and had the same handle. */
  if (result == CUDA_SUCCESS && whole.kind != TO_ENDPOINT) record = exchange_split(&whole, record);
  free(record);
  return result;
}

CUresult hook_cuMulticastBindAddr(CUmemGenericAllocationHandle object, size_t offset,
                                  CUdeviceptr address, size_t bytes, unsigned long long flags) {
  struct binding whole = {TO_MULTICAST, object, 0, offset, address, bytes, flags};
  RETURN_ATTEMPT_WITH_RESCUE(cuMulticastBindAddr, IN_CONTEXT, try_bind(whole));
}

CUresult hook_cuMulticastBindAddr_v2(CUmemGenericAllocationHandle object, CUdevice ordinal,
                                     size_t offset, CUdeviceptr address, size_t bytes,
                                     unsigned long long flags) {
  struct binding whole = {TO_MULTICAST_V2, object, ordinal, offset, address, bytes, flags};
  RETURN_ATTEMPT_WITH_RESCUE(cuMulticastBindAddr_v2, ON_DEVICE(ordinal), try_bind(whole));
}

CUresult hook_cuLogicalEndpointBindAddr(cuuint32_t endpoint, CUdevice ordinal, cuuint64_t offset,
                                        void *address, cuuint64_t bytes, unsigned long long flags) {
  struct binding whole = {TO_ENDPOINT, endpoint, ordinal, offset, (uintptr_t)address, bytes, flags};
  RETURN_ATTEMPT_WITH_RESCUE(cuLogicalEndpointBindAddr, ON_DEVICE(ordinal), try_bind(whole));
}

CUresult hook_cuMulticastUnbind(CUmemGenericAllocationHandle object, CUdevice ordinal,
                                size_t offset, size_t bytes) {
  struct binding whole = {.object = object, .ordinal = ordinal, .offset = offset, .bytes = bytes};
  struct split *split = shim_is_active() ? exchange_split(&whole, NULL) : NULL;
  return split ? unbind_parts(split) : driver()->cuMulticastUnbind(object, ordinal, offset, bytes);
}
