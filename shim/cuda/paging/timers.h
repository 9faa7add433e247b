/* A context's timers. Like its spare events they are made ahead of need, and never destroyed.
 * pool/backend.h describes the backend's calls. */
#pragma once

#include "pool/backend.h"

#include <pthread.h>

struct timers {
  pthread_mutex_t lock;
  struct timer *all, *spare;
};

/* For a new context, which is current: drops those of the last one, and makes some if `wanted`. */
void timers_prepare(struct timers *timers, bool wanted);

int timer_start(struct queue queue, void **timer);
int timer_stop(struct queue queue, void *timer);
int timer_read(struct queue queue, void *timer, uint64_t *ns);
