/* The parser of /proc/PID/stat, which holds a name that the process chooses. */
#include "shim/observe/process.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size < PROCESS_STAT_MAX ? size : PROCESS_STAT_MAX);
  struct process_stat stat;
  if (text && process_parse_stat(text, &stat) && stat.parent < 0) abort();
  free(text);
  return 0;
}
