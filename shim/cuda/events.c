#include "shim/cuda/events.h"

#include "shim/base/scope.h"
#include "shim/cuda/gate.h"

#include <stdlib.h>

/* Fewer than FEW spare events are refilled to ENOUGH. A busy stream takes 16. */
enum { FEW = 48, ENOUGH = 64 };

static size_t count_of(struct spare_events *spare) {
  SCOPED_LOCK(&spare->lock);
  return spare->count;
}

static CUresult create(CUevent *event) {
  return driver_table.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
}

void spare_events_refill(struct spare_events *spare) {
  size_t count = count_of(spare);
  if (count >= FEW || gate_has_call_on(NULL)) return;
  for (CUevent event = NULL; count < ENOUGH && create(&event) == CUDA_SUCCESS; count++)
    spare_events_give(spare, event);
}

CUresult spare_events_take(struct spare_events *spare, CUevent *event) {
  spare_events_refill(spare);
  pthread_mutex_lock(&spare->lock);
  *event = spare->count ? spare->list[--spare->count] : NULL;
  pthread_mutex_unlock(&spare->lock);
  return *event ? CUDA_SUCCESS : create(event);
}

void spare_events_give(struct spare_events *spare, CUevent event) {
  SCOPED_LOCK(&spare->lock);
  if (spare->count == spare->capacity) {
    size_t capacity = spare->capacity ? 2 * spare->capacity : ENOUGH;
    CUevent *list = (CUevent *)realloc((void *)spare->list, capacity * sizeof(CUevent));
    if (!list) {
      (void)driver_table.cuEventDestroy_v2(event);
      return;
    }
    spare->list = list;
    spare->capacity = capacity;
  }
  spare->list[spare->count++] = event;
}

void spare_events_forget(struct spare_events *spare) {
  SCOPED_LOCK(&spare->lock);
  spare->count = 0;
}
