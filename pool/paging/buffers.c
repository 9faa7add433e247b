#include "pool/paging/buffers.h"

#include "pool/pages/pages.h"

#include <stdlib.h>
#include <string.h>

/* The usual lengths of a page, 20 and 32 MiB, both fill it. */
#define CHUNK_MAX (320 * MIB)

struct chunk {
  struct link member;
  uint64_t address, bytes, used;
  uint32_t freed_at;
  bool is_taken[CHUNK_MAX / SLOT_BYTES];
};

static void mark(struct chunk *chunk, uint64_t offset, uint64_t bytes, bool is_taken) {
  memset(&chunk->is_taken[offset / SLOT_BYTES], is_taken, bytes / SLOT_BYTES);
  chunk->used += is_taken ? bytes : -bytes;
}

uint64_t buffers_take(struct buffers *buffers, uint64_t bytes) {
  LIST_EACH (link, &buffers->chunks) {
    struct chunk *chunk = OWNER(link, struct chunk, member);
    uint64_t start = 0;
    for (uint64_t end = 0; chunk->bytes - chunk->used >= bytes && end < chunk->bytes;) {
      bool is_taken = chunk->is_taken[end / SLOT_BYTES];
      end += SLOT_BYTES;
      if (is_taken) start = end;
      if (end - start < bytes) continue;
      mark(chunk, start, bytes, true);
      return chunk->address + start;
    }
  }
  return 0;
}

static int create(struct budget *budget, struct chunk *chunk, uint64_t least) {
  if (!budget_charge_host(budget, chunk->bytes) &&
      !budget_charge_host(budget, chunk->bytes = least))
    return STATUS_FULL;
  int status = budget->backend->buffer_create(budget->device, chunk->bytes, &chunk->address);
  if (status != STATUS_OK) budget_refund_host(budget, chunk->bytes);
  return status;
}

int buffers_grow(struct buffers *buffers, uint64_t bytes) {
  struct budget *budget = buffers->budget;
  uint64_t allowed =
      minus(plus(gauge_read(&budget->spill_ceiling), TRANSIT), gauge_read(&budget->host_held));
  uint64_t wanted = lesser(CHUNK_MAX, greater(buffers->bytes, budget_capacity(budget) / 16));
  struct chunk *chunk = bytes && bytes <= allowed ? calloc(1, sizeof *chunk) : NULL;
  if (!chunk) return STATUS_FULL;
  chunk->bytes = greater(lesser(wanted, allowed) / bytes, 1) * bytes;
  unlock(buffers->lock);
  int status = create(budget, chunk, bytes);
  lock(buffers->lock);
  if (status != STATUS_OK) {
    free(chunk);
    return status;
  }
  chunk->freed_at = budget_time(budget);
  buffers->bytes += chunk->bytes;
  list_append(&buffers->chunks, &chunk->member);
  return STATUS_OK;
}

void buffers_give(struct buffers *buffers, uint64_t address, uint64_t bytes) {
  LIST_EACH (link, &buffers->chunks) {
    struct chunk *chunk = OWNER(link, struct chunk, member);
    if (address - chunk->address >= chunk->bytes) continue;
    mark(chunk, address - chunk->address, bytes, false);
    chunk->freed_at = budget_time(buffers->budget);
    return;
  }
}

void buffers_release(struct buffers *buffers, uint32_t age) {
  struct budget *budget = buffers->budget;
  LIST_EACH (link, &buffers->chunks) {
    struct chunk *chunk = OWNER(link, struct chunk, member);
    if (chunk->used || budget_time(budget) - chunk->freed_at < age) continue;
    buffers->bytes -= chunk->bytes;
    list_remove(link);
    unlock(buffers->lock);
    budget->backend->buffer_release(budget->device, chunk->address, chunk->bytes);
    budget_refund_host(budget, chunk->bytes);
    lock(buffers->lock);
    free(chunk);
  }
}

void buffers_destroy(struct buffers *buffers) {
  LIST_EACH (link, &buffers->chunks) free(OWNER(link, struct chunk, member));
}
