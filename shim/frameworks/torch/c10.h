/* PyTorch's allocator without Python, for when the GIL cannot be had. */
#pragma once

#include <stdbool.h>

/* For a helper, once PyTorch has made a tensor. Empties its cache on all devices. False if that
 * threw, or if the library has no symbol table or not this function. */
bool c10_empty_cache(void);

/* An address in libc10_cuda, or null if that is not loaded. */
void *c10_address(void);
