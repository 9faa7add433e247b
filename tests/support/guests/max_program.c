#include "tests/support/guests/max.h"

/* The volatile keeps the call from becoming a jump. */
const char *max_program_create(void **buffer, void **address, void *context, size_t count,
                               size_t each) {
  const char *volatile error =
      AsyncRT_DeviceContext_createBuffer_async(buffer, address, context, count, each);
  return error;
}
