/* Building a string in a buffer of fixed size. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Adds to the string in `text`, which has `size` bytes. False if the result had to be cut. */
__attribute__((format(printf, 3, 4))) static inline bool text_append(char *text, size_t size,
                                                                     const char *format, ...) {
  size_t used = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text + used, size - used, format, arguments);
  va_end(arguments);
  return length >= 0 && (size_t)length < size - used;
}

#define APPEND(array, ...) text_append(array, sizeof(array), __VA_ARGS__)
