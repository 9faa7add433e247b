/* The places in a program that hold the most memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOLDERS_MAX = 5, WHERE_SIZE = 160 };

/* The live memory that one line of Python or one function has allocated. */
struct holder {
  char where[WHERE_SIZE];
  uint64_t bytes, count;
};

struct holder_list {
  int device;
  bool at_failure; /* or else at a new peak */
  /* describes a Python list that keeps autograd's graphs alive; or null or empty */
  const char *keeper;
  size_t count;
  struct holder rows[HOLDERS_MAX]; /* largest first */
};

/* "function (file)" from the file's symbol table, or "file+0x1a2b" without one. Reads the file. */
void name_function(const void *return_address, char where[WHERE_SIZE]);

/* Whether the symbol table of the file that holds `function` calls it `name`, which must be shorter
 * than 128 bytes. Reads the file. */
bool function_has_name(const void *function, const char *name);
