/* Arrays that grow. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for one more element of `each` bytes in an array that has `count`. `pointer` is the
 * address of the array's pointer, which may change. False if the host has no memory. */
static inline bool array_reserve(void *pointer, size_t count, size_t *capacity, size_t each) {
  if (count < *capacity) return true;
  void *array = NULL;
  memcpy((void *)&array, pointer, sizeof array);
  if (!(array = realloc(array, (2 * count + 4) * each))) return false;
  memcpy(pointer, (const void *)&array, sizeof array);
  *capacity = 2 * count + 4;
  return true;
}
