#include "shim/driver.h"

#include "shim/dlsym.h"
#include "shim/flush/python.h"
#include "shim/lifetime.h"
#include "shim/options.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

struct row {
  const char *name;
  size_t offset;     /* in struct driver */
  any_function hook; /* or null */
};

#define HOOK_ROW(symbol, parameters)                                                               \
  {#symbol, offsetof(struct driver, symbol), (any_function)hook_##symbol},
#define CALL_ROW(symbol, parameters) {#symbol, offsetof(struct driver, symbol), NULL},
static const struct row rows[] = {ENTRY_POINTS(HOOK_ROW, CALL_ROW)};
enum { ROWS = sizeof rows / sizeof *rows };

/* The two differ where another preload hooks the function after us. */
struct addresses {
  void *in_driver;
  void *next;
};

_Atomic enum shim_state shim_state;
struct driver driver_table;
static struct addresses found[ROWS];
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;

CUresult driver_lacks_it(void) { return CUDA_ERROR_NOT_SUPPORTED; }
static CUresult no_driver(void) { return CUDA_ERROR_NOT_INITIALIZED; }

// NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list
#define AS_FAILING(symbol, parameters) .symbol = (CUresult(*) parameters)(any_function)no_driver,
static const struct driver unloaded = {ENTRY_POINTS(AS_FAILING, AS_FAILING)};

static void *address_of(any_function function) {
  void *address = NULL;
  memcpy((void *)&address, (const void *)&function, sizeof address);
  return address;
}

/* The handle is never closed, so that a program's dlclose cannot take the driver away. */
static bool look_up(struct addresses addresses[ROWS]) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  for (size_t i = 0; library && i < ROWS; i++) {
    void *in_driver = dlsym_of_libc(library, rows[i].name);
    void *next = rows[i].hook ? dlsym_of_libc(RTLD_NEXT, rows[i].name) : NULL;
    addresses[i] = (struct addresses){in_driver, next ? next : in_driver};
  }
  if (library) python_find();
  dlerror_clear();
  return library;
}

static enum shim_state start(const struct addresses addresses[ROWS]) {
  memcpy(found, addresses, sizeof found);
  for (size_t i = 0; i < ROWS; i++) {
    void *address = found[i].next ? found[i].next : address_of((any_function)driver_lacks_it);
    memcpy((char *)&driver_table + rows[i].offset, (const void *)&address, sizeof address);
  }
  options_load();
  if (options.mode == MODE_OFF) return SHIM_PASSIVE;
  int version = 0;
  if (driver_table.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < OLDEST_DRIVER) {
    log_line(LOG_LEVEL_WARN, "this driver is for CUDA %d.%d, and gpushim needs 12.0; it is off",
             version / 1000, version % 1000 / 10);
    return SHIM_PASSIVE;
  }
  return lifetime_begin() ? SHIM_ACTIVE : SHIM_PASSIVE;
}

/* The lookups come before the lock: a thread that holds the loader's lock may arrive here too. */
const struct driver *driver_load(void) {
  int saved_errno = errno;
  struct addresses addresses[ROWS];
  bool loaded = look_up(addresses);
  if (loaded) {
    lifetime_prepare();
    pthread_mutex_lock(&start_lock);
    if (shim_state == SHIM_UNSTARTED) shim_state = start(addresses);
    pthread_mutex_unlock(&start_lock);
  }
  errno = saved_errno;
  return loaded ? &driver_table : &unloaded;
}

void driver_after_fork(void) { pthread_mutex_init(&start_lock, NULL); }

int driver_find_hook(const char *name) {
  for (int i = 0; i < ROWS; i++)
    if (rows[i].hook && !strcmp(rows[i].name, name)) return i;
  return -1;
}

/* A preload that hooks the function after us looks the real one up, and would loop with ours. */
static bool defines_it_too(const void *caller, const char *name) {
  Dl_info asker;
  Dl_info definer;
  void *object = dladdr(caller, &asker) ? dlopen(asker.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *own = object ? dlsym_of_libc(object, name) : NULL;
  bool defines = own && dladdr(own, &definer) && definer.dli_fbase == asker.dli_fbase;
  if (object) dlclose(object);
  dlerror_clear();
  return defines;
}

void *driver_swap(void *address, const void *caller) {
  if (!address || !shim_is_active()) return address;
  for (size_t i = 0; i < ROWS; i++) {
    if (!rows[i].hook || (address != found[i].in_driver && address != found[i].next)) continue;
    bool chained = found[i].next != found[i].in_driver;
    return chained && defines_it_too(caller, rows[i].name) ? address : address_of(rows[i].hook);
  }
  return address;
}

bool driver_hook_is_hollow(int hook, const void *address) {
  return address == address_of(rows[hook].hook) && (driver() == &unloaded || !found[hook].next);
}
