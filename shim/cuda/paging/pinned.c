#include "shim/cuda/paging/pinned.h"

#include <search.h>
#include <stdlib.h>

/* The filter of pinned_may_include: a flag for each 2 MiB of addresses, modulo GRANULES. No flag is
 * ever cleared. */
enum { GRANULE_BITS = 21, GRANULES = 1 << 16 };

static atomic_bool granules[GRANULES];
static _Atomic uint64_t lowest = UINT64_MAX, highest;

static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static void *records; /* a tree of spans that do not overlap */

static int order(const void *one, const void *other) {
  const struct pinned *a = one, *b = other;
  return (a->span.address >= span_end(b->span)) - (b->span.address >= span_end(a->span));
}

static struct pinned *find(struct span span) {
  struct pinned *const *place = tfind(&(struct pinned){.span = span}, &records, order);
  return place ? *place : NULL;
}

static void discard(struct pinned *pinned) {
  (void)tdelete(pinned, &records, order);
  free(pinned);
}

/* A record that overlaps the new one is stale: its memory was freed with its context. */
static bool insert(struct pinned model) {
  for (struct pinned *stale; (stale = find(model.span));) discard(stale);
  struct pinned *pinned = malloc(sizeof *pinned);
  if (pinned) *pinned = model;
  if (!pinned || !tsearch(pinned, &records, order)) {
    free(pinned);
    return false;
  }
  uint64_t first = model.span.address >> GRANULE_BITS;
  uint64_t last = lesser((span_end(model.span) - 1) >> GRANULE_BITS, first + GRANULES);
  for (uint64_t granule = first; granule <= last; granule++) granules[granule % GRANULES] = true;
  lowest = lesser(lowest, model.span.address);
  highest = greater(highest, span_end(model.span));
  return true;
}

/* Write-combined memory, and on some systems registered memory, has another address on the card. */
static uint64_t address_on_card(const void *start) {
  CUdeviceptr address = 0;
  CUresult result = driver_table.cuMemHostGetDevicePointer_v2(&address, (void *)start, 0);
  return result == CUDA_SUCCESS ? address : (uintptr_t)start;
}

bool pinned_add(void *start, size_t bytes, bool is_registered) {
  if (!start || !bytes) return true;
  struct context *context = context_current(NULL);
  if (!context) return false;
  struct pinned model = {
      {(uintptr_t)start, bytes}, (uintptr_t)start, is_registered, context, context->id};
  uint64_t alias = address_on_card(start);
  pthread_rwlock_wrlock(&lock);
  bool added = insert(model);
  model.span.address = alias;
  if (added && alias != model.host_address) added = insert(model);
  pthread_rwlock_unlock(&lock);
  return added;
}

static bool take(uint64_t address, const void *start, struct pinned *removed) {
  pthread_rwlock_wrlock(&lock);
  struct pinned *pinned = find((struct span){address, 1});
  bool found = pinned && pinned->host_address == (uintptr_t)start;
  if (found) {
    *removed = *pinned;
    discard(pinned);
  }
  pthread_rwlock_unlock(&lock);
  return found;
}

bool pinned_remove(const void *start, struct pinned *removed) {
  if (!take((uintptr_t)start, start, removed)) return false;
  uint64_t alias = address_on_card(start);
  if (alias != (uintptr_t)start) (void)take(alias, start, removed);
  return true;
}

struct span pinned_bounds(void) {
  uint64_t address = lowest;
  return (struct span){address, minus(highest, address)};
}

bool pinned_may_include(uint64_t address) { return granules[(address >> GRANULE_BITS) % GRANULES]; }

const struct pinned *pinned_enter(uint64_t address) {
  if (address == UINT64_MAX || !pinned_may_include(address)) return NULL;
  pthread_rwlock_rdlock(&lock);
  const struct pinned *pinned = find((struct span){address, 1});
  if (pinned && pthread_rwlock_rdlock(&pinned->context->teardown_lock) == 0) {
    if (pinned->context->id == pinned->context_id) return pinned;
    pthread_rwlock_unlock(&pinned->context->teardown_lock);
  }
  pthread_rwlock_unlock(&lock);
  return NULL;
}

void pinned_leave(const struct pinned *pinned) {
  pthread_rwlock_unlock(&pinned->context->teardown_lock);
  pthread_rwlock_unlock(&lock);
}
