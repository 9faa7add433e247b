/* The pool's backend on the real driver. Its tokens are struct device, struct context and CUstream,
 * and its error codes are the driver's. */
#pragma once

#include "pool/pool.h"

struct context;

extern const struct backend cuda_backend;

/* Polls until the work that is queued now has retired. STATUS_BUSY at the deadline. */
int backend_context_await(struct context *context, uint64_t deadline);
/* Whether the context has no work queued. False if that cannot be told at once. */
bool backend_context_is_idle(struct context *context);

/* Sets each byte of a block that is not stream-ordered, and waits for that alone. */
int backend_fill(struct context *context, uint64_t address, uint64_t bytes, uint8_t value);
