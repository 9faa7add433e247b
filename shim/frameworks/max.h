/* MAX, the runtime of Mojo. It keeps a freed buffer until an event of its own has fired, so the
 * driver hears of no free, and the ladder's drain finds nothing to wait for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_CREATE_BUFFER "AsyncRT_DeviceContext_createBuffer_async"

struct device;

/* A result that is text is null, or an error that must go to `free_error`. */
struct max_runtime {
  const char *(*create_buffer)(void **buffer, void **address, void *context, size_t count,
                               size_t each);
  const char *(*synchronize)(void *context);
  void (*release_buffer)(void *buffer);
  void (*free_error)(const char *error);
};

/* The functions of the library that holds `create_buffer`, which then stays loaded. False for an
 * unknown version, of which only `create_buffer` is set. */
bool max_bind(struct max_runtime *runtime, void *create_buffer);

/* The function that code at `caller` would reach without gpushim, or null. */
void *max_find_create_buffer(const void *caller);

bool max_is_out_of_memory(const char *error);

/* Has MAX take back the buffers that were freed behind queued work on the device, or on any if it
 * is null. False if that work outlasts the deadline, has failed, or is being captured. */
bool max_collect(const struct max_runtime *runtime, void *context, const struct device *device,
                 uint64_t deadline);
