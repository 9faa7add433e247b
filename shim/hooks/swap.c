#include "shim/hooks/swap.h"

#include "shim/base/hash.h"
#include "shim/base/symbols.h"
#include "shim/hooks/hook.h"

#include <pthread.h>
#include <stddef.h>
#include <string.h>

#define AS_ROW(symbol, parameters)                                                                 \
  {#symbol, offsetof(struct driver, symbol), (any_function)hook_##symbol},
static const struct row {
  const char *name;
  size_t offset; /* in struct driver */
  any_function hook;
} rows[] = {ENTRY_POINTS(AS_ROW, AS_NOTHING)};
enum { ROWS = sizeof rows / sizeof *rows };

static void *address_of(any_function function) {
  void *address = NULL;
  memcpy((void *)&address, (const void *)&function, sizeof address);
  return address;
}

static void *address_in(const struct driver *table, const struct row *row) {
  void *address = NULL;
  memcpy((void *)&address, (const char *)table + row->offset, sizeof address);
  return address;
}

/* Hash tables of rows, with linear probing. A row has one name, and up to two addresses. */
enum { SLOTS = 2048 };
_Static_assert(3 * ROWS <= SLOTS, "the tables need free slots");
static const struct row *by_name[SLOTS], *by_address[SLOTS];

static size_t slot_of_name(const char *name) { return hash_of(name, strlen(name)) % SLOTS; }

static size_t slot_of_address(const void *address) {
  return hash_of((const void *)&address, sizeof address) % SLOTS;
}

static void insert(const struct row **table, size_t slot, const struct row *row) {
  while (table[slot]) slot = (slot + 1) % SLOTS;
  table[slot] = row;
}

static void hash_names(void) {
  for (const struct row *row = rows; row < rows + ROWS; row++)
    insert(by_name, slot_of_name(row->name), row);
}

static void hash_addresses(void) {
  for (const struct row *row = rows; row < rows + ROWS; row++) {
    void *in_driver = address_in(&driver_itself, row);
    void *next = address_in(&driver_table, row);
    if (in_driver != address_of((any_function)driver_lacks_it))
      insert(by_address, slot_of_address(in_driver), row);
    if (next != in_driver) insert(by_address, slot_of_address(next), row);
  }
}

int hook_find(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, hash_names);
  for (size_t slot = slot_of_name(name); by_name[slot]; slot = (slot + 1) % SLOTS)
    if (!strcmp(by_name[slot]->name, name)) return (int)(by_name[slot] - rows);
  return -1;
}

/* A preload that hooks the function after us looks the real one up, and would loop with ours. */
static bool defines_it_too(const void *caller, const char *name) {
  Dl_info looker;
  Dl_info definer;
  void *object = dladdr(caller, &looker) ? dlopen(looker.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *own = object ? dlsym_of_libc(object, name) : NULL;
  bool defines = own && dladdr(own, &definer) && definer.dli_fbase == looker.dli_fbase;
  if (object) dlclose(object);
  dlerror_clear();
  return defines;
}

void *hook_swap(void *address, const void *caller) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!address || !shim_is_active()) return address;
  pthread_once(&once, hash_addresses);
  for (size_t slot = slot_of_address(address); by_address[slot]; slot = (slot + 1) % SLOTS) {
    const struct row *row = by_address[slot];
    void *in_driver = address_in(&driver_itself, row);
    void *next = address_in(&driver_table, row);
    if (address != in_driver && address != next) continue;
    return next != in_driver && defines_it_too(caller, row->name) ? address : address_of(row->hook);
  }
  return address;
}

bool hook_is_hollow(int hook, const void *address) {
  return address == address_of(rows[hook].hook) &&
         (shim_start() == SHIM_UNSTARTED ||
          address_in(&driver_table, &rows[hook]) == address_of((any_function)driver_lacks_it));
}
