/* Calls PyTorch's allocator without Python, for when the GIL cannot be had. */
#pragma once

#include <stdbool.h>

/* Call on a helper, once PyTorch has made a tensor. Empties PyTorch's cache on all devices. False
 * if that threw, or if emptyCache is not found in libc10_cuda's symbol table. */
bool c10_empty_cache(void);

/* An address in libc10_cuda, or null if that is not loaded. */
void *c10_address(void);
