/* The threads that call pool_move, one for each device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct device;

int mover_start(void *device);

/* Around a call that may destroy a context. The second takes what the first gave. */
struct device *movers_suspend(void);
void movers_resume(struct device *first);

/* For the exit handler. The driver may shut down at any time after it, while destructors may still
 * need pages. So from now on the movers run only while another thread is in one of the pool's
 * waits, and that thread goes on once they are out of the driver. */
void movers_exit(void);

/* The backend's waits. */
bool movers_wait_while(const atomic_uint *word, unsigned value, uint64_t deadline);
void movers_sleep(void *device, uint64_t ns);
