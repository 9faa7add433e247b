/* Host buffers: ordinary memory, registered in their device's home context. A registration ends
 * with that context, and the contents stay. pool/backend.h describes the backend's calls. */
#pragma once

#include <stdint.h>

struct context;

int buffer_create(void *device, uint64_t bytes, uint64_t *address);
void buffer_release(void *device, uint64_t address, uint64_t bytes);

/* Null unless the address lies in a buffer. */
void *buffer_pointer(uint64_t address);

/* Inside a scope of the context, which is current: registers those of its device's buffers that no
 * context has. One that it cannot register still works, with slower copies that block. */
void buffers_adopt(struct context *context);
