/* max_runtime.c stands in for MAX, and max_program.c is linked to it. A context is a CUstream. */
#pragma once

#include <stddef.h>

// NOLINTBEGIN(readability-identifier-naming): MAX's names
const char *AsyncRT_DeviceContext_createBuffer_async(void **buffer, void **address, void *context,
                                                     size_t count, size_t each);
const char *AsyncRT_DeviceContext_synchronize(void *context);
void AsyncRT_DeviceBuffer_release(void *buffer);
void AsyncRT_DeviceContext_strfree(const char *error);
// NOLINTEND(readability-identifier-naming)

/* Errors that were returned and not yet freed. */
int max_errors_held(void);

const char *max_program_create(void **buffer, void **address, void *context, size_t count,
                               size_t each);
