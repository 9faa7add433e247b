/* A context's timers: pairs of events that measure work on the device. Like the spare events of
 * cuda/events.h, they are made ahead of need and never destroyed. pool/backend.h describes the
 * timer_ functions. */
#pragma once

#include "pool/backend.h"

#include <pthread.h>

struct timers {
  pthread_mutex_t lock;
  struct timer *all, *spare;
};

/* For a new context, which is current: drops the timers of the context that last had this struct,
 * and makes new ones if `wanted`. */
void timers_prepare(struct timers *timers, bool wanted);

int timer_start(struct queue queue, void **timer);
int timer_stop(struct queue queue, void *timer);
int timer_read(struct queue queue, void *timer, uint64_t *ns);
