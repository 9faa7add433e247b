/* The threads that call pool_move, one for each device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct device;

int mover_start(void *device);

/* Around a call that may destroy a context. movers_resume takes the result of movers_suspend. */
struct device *movers_suspend(void);
void movers_resume(struct device *first);

/* For the exit handler. The driver may shut down at any time after it, while destructors may still
 * need pages. So from now on the movers run only while another thread is in movers_wait_while or
 * movers_sleep, and the last such thread waits for them to leave the driver before it goes on. */
void movers_exit(void);

/* `wait_while` and `sleep` of pool/backend.h. */
bool movers_wait_while(const atomic_uint *word, unsigned value, uint64_t deadline);
void movers_sleep(void *device, uint64_t ns);
