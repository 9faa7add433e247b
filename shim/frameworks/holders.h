/* The places in a program that hold the most memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOLDERS_MAX = 5, WHERE_SIZE = 160 };

/* What one line of Python or one function has allocated, and is still live. */
struct holder {
  char where[WHERE_SIZE];
  uint64_t bytes, count;
};

struct holder_list {
  int device;
  bool at_failure;    /* or else at a new peak */
  const char *keeper; /* words on a list that keeps autograd's graphs alive, or null or empty */
  size_t count;
  struct holder rows[HOLDERS_MAX]; /* largest first */
};

/* "function (file)" from the file's symbol table, or "file+0x1a2b" without one. Reads the file. */
void name_function(const void *return_address, char where[WHERE_SIZE]);

/* Whether the symbol table has this name, of under 128 bytes, for the code there. Reads the file.
 */
bool function_has_name(const void *function, const char *name);
