/* Implements pool/backend.h on the real driver. The `device`, `context` and `stream` tokens are a
 * struct device, a struct context and a CUstream, and a positive status is a CUresult. */
#pragma once

#include "pool/pool.h"

struct context;

extern const struct backend cuda_backend;

/* Polls until the work that is now queued in the context has ended. STATUS_BUSY at the deadline,
 * and STATUS_DECLINED during a capture or if the driver lacks cuCtxRecordEvent. */
int backend_context_await(struct context *context, uint64_t deadline);
/* Whether the context's queued work, if any, ends within 50 us. False if that cannot be told. */
bool backend_context_is_idle(struct context *context);

/* Sets each byte of a plain block to `value` on the context's private stream, and waits only for
 * that stream. */
int backend_fill(struct context *context, uint64_t address, uint64_t bytes, uint8_t value);
