/* MAX, the runtime of Mojo. It keeps a freed buffer until an event of its own has fired, so the
 * driver sees no free, and the ladder's drain finds nothing to wait for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_CREATE_BUFFER "AsyncRT_DeviceContext_createBuffer_async"

struct device;

/* MAX's own functions. Those that return a string return null on success, or else an error that
 * must be passed to `free_error`. */
struct max_runtime {
  const char *(*create_buffer)(void **buffer, void **address, void *context, size_t count,
                               size_t each);
  const char *(*synchronize)(void *context);
  void (*release_buffer)(void *buffer);
  void (*free_error)(const char *error);
};

/* Fills `runtime` from the library that holds `create_buffer`, and keeps that library loaded. False
 * for an unknown version of MAX; then only `runtime->create_buffer` may be used. */
bool max_bind(struct max_runtime *runtime, void *create_buffer);

/* The MAX_CREATE_BUFFER that code at `caller` would reach without gpushim, or null. */
void *max_find_create_buffer(const void *caller);

bool max_is_out_of_memory(const char *error);

/* Waits for the work queued on `device`, or on all devices if that is null, and has MAX take back
 * the buffers that were freed behind that work. `context` is MAX's DeviceContext. False if the work
 * outlasts the deadline, has failed, or is being captured. */
bool max_collect(const struct max_runtime *runtime, void *context, const struct device *device,
                 uint64_t deadline);
