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

/* These are called inside a scope of the context, which the first two need to be current. */

/* Makes more if there are few, unless another thread is inside the gate. */
void spare_events_refill(struct spare_events *spare);
CUresult spare_events_take(struct spare_events *spare, CUevent *event);
void spare_events_give(struct spare_events *spare, CUevent event);

/* The context has taken them with it. */
void spare_events_forget(struct spare_events *spare);
