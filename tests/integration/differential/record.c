/* The random numbers of an operation, and its line. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static uint64_t state;

static uint64_t next(void) {
  state += 0x9e3779b97f4a7c15U;
  uint64_t value = (state ^ (state >> 32)) * 0xd6e8feb86659fd93U;
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93U;
  return value ^ (value >> 32);
}

size_t below(size_t limit) { return next() % limit; }
bool one_in(size_t chances) { return below(chances) == 0; }

void operation_open(uint64_t seed, uint64_t number) {
  state = seed;
  state = next() ^ number;
  state = next();
  printf("%" PRIu64 " ", number);
}

void operation_close(void) {
  putchar('\n');
  fflush(stdout);
}

void announce(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  printf(" |");
  /* After a crash, the last line names the operation. */
  fflush(stdout);
}

void note(const char *field, const char *format, ...) {
  printf(" %s=", field);
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
}

bool note_code(const char *field, CUresult code) {
  if (code == CUDA_SUCCESS)
    note(field, "ok");
  else
    note(field, "e%d", (int)code);
  return code == CUDA_SUCCESS;
}

void expect(const char *call, CUresult code) {
  if (code != CUDA_SUCCESS)
    note("unexpected", "%.*s:e%d", (int)strcspn(call, "("), call, (int)code);
}
