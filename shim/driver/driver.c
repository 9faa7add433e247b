#include "shim/driver/driver.h"

#include "shim/base/symbols.h"

#include <stddef.h>
#include <string.h>

#define HOOK_ROW(symbol, parameters) {#symbol, offsetof(struct driver, symbol), true},
#define CALL_ROW(symbol, parameters) {#symbol, offsetof(struct driver, symbol), false},
static const struct row {
  const char *name;
  size_t offset;
  bool hooked;
} rows[] = {ENTRY_POINTS(HOOK_ROW, CALL_ROW)};

struct driver driver_table, driver_itself;

CUresult driver_lacks_it(void) { return CUDA_ERROR_NOT_SUPPORTED; }
static CUresult no_driver(void) { return CUDA_ERROR_NOT_INITIALIZED; }

// NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list
#define AS_FAILING(symbol, parameters) .symbol = (CUresult(*) parameters)(any_function)no_driver,
const struct driver driver_absent = {ENTRY_POINTS(AS_FAILING, AS_FAILING)};

static void set(struct driver *table, const struct row *row, void *address) {
  any_function function = (any_function)driver_lacks_it;
  if (address) memcpy((void *)&function, (const void *)&address, sizeof function);
  memcpy((char *)table + row->offset, (const void *)&function, sizeof function);
}

/* The handle is never closed, so that a program's dlclose cannot take the driver away. */
bool driver_find(struct driver_addresses *found) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  for (const struct row *row = rows; library && row < rows + sizeof rows / sizeof *rows; row++) {
    void *in_driver = dlsym_of_libc(library, row->name);
    void *next = row->hooked ? dlsym_of_libc(RTLD_NEXT, row->name) : NULL;
    set(&found->in_driver, row, in_driver);
    set(&found->next, row, next ? next : in_driver);
  }
  return library;
}

void driver_adopt(const struct driver_addresses *found) {
  driver_itself = found->in_driver;
  driver_table = found->next;
}
