/* Host buffers, which hold the contents of pages that are away. Each is mmapped memory, pinned with
 * cuMemHostRegister in its device's home context (see channels.h). If that context ends, the
 * pinning ends but the contents stay. pool/backend.h describes buffer_create and buffer_release. */
#pragma once

#include <stdint.h>

struct context;

int buffer_create(void *device, uint64_t bytes, uint64_t *address);
void buffer_release(void *device, uint64_t address, uint64_t bytes);

/* The address as a host pointer if it lies in a buffer, or else null. */
void *buffer_pointer(uint64_t address);

/* Pins in `context` each buffer of its device that is no longer pinned. Call it in a scope with
 * SCOPE_CURRENT. A buffer that cannot be pinned still works, but its copies are slower and
 * block. */
void buffers_adopt(struct context *context);
