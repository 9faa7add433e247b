/* A context's spare events. The driver makes cuEventCreate wait while any other thread is blocked
 * in a pageable copy or on a full queue, so events are made ahead of need, and never destroyed. */
#pragma once

#include "shim/driver/driver.h"

#include <pthread.h>

struct spare_events {
  pthread_mutex_t lock;
  CUevent *list;
  size_t count, capacity;
};

/* Call refill, take and give between context_enter and context_leave. For refill and take, which
 * can create events, the context must be current. */

/* Creates more events if few are left, unless another thread is inside the gate. */
void spare_events_refill(struct spare_events *spare);
CUresult spare_events_take(struct spare_events *spare, CUevent *event);
void spare_events_give(struct spare_events *spare, CUevent event);

/* Empties the list without destroying the events, which have ended with their context. */
void spare_events_forget(struct spare_events *spare);
