/* The library's dlopen and dlmopen, which notice code that can reach the driver past the hooks.
 *
 * glibc uses the return address to search for a name with no slash, and to expand $ORIGIN. So these
 * jump to the next dlopen or dlmopen, and do not call it. The exception is a library that would
 * bypass the hooks (by RTLD_DEEPBIND or a new namespace) and has an explicit path: it is loaded
 * here, and its file is then searched for the driver's name. */
#include "shim/base/scope.h"
#include "shim/base/symbols.h"
#include "shim/cuda/paging/blind.h"
#include "shim/hooks/jump.h"
#include "shim/start.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define CAUSE "a library that was loaded with RTLD_DEEPBIND or dlmopen can reach the driver unseen"

DEFINE_JUMP(dlopen, dlopen_route);
DEFINE_JUMP(dlmopen, dlmopen_route);

union loader {
  void *address;
  void *(*open)(const char *, int);
  void *(*open_in)(Lmid_t, const char *, int);
};

static void *_Atomic next_dlopen, *_Atomic next_dlmopen;

/* A library that links the driver or loads it has the driver's name in its file. A file that cannot
 * be read counts as having it. */
static bool names_driver(const char *path) {
  static const char name[] = "libcuda.so";
  struct stat status;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return true;
  size_t bytes = fstat(descriptor, &status) == 0 ? (size_t)status.st_size : 0;
  void *text = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (text == MAP_FAILED) return true;
  bool found = memmem(text, bytes, name, strlen(name));
  munmap(text, bytes);
  return found;
}

/* A new library comes last in the loader's list, but for those that it has brought along. This is a
 * callback only because the list cannot change during one. */
static int read_from(struct dl_phdr_info *unused, size_t size, void *first) {
  (void)unused;
  (void)size;
  const struct link_map *object = first;
  while (object && !names_driver(object->l_name)) object = object->l_next;
  return object ? 1 : -1;
}

static void *inspect(void *handle) {
  KEEP_ERRNO;
  NO_CANCEL;
  struct link_map *object = NULL;
  if (handle && (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&object) != 0 ||
                 dl_iterate_phdr(read_from, object) > 0))
    blind_stop_moving(CAUSE);
  return handle;
}

static void *open_and_inspect(const char *name, int flags) {
  return inspect((union loader){next_dlopen}.open(name, flags));
}

static void *open_in_and_inspect(Lmid_t space, const char *name, int flags) {
  return inspect((union loader){next_dlmopen}.open_in(space, name, flags));
}

/* RTLD_DEEPBIND does nothing to a library that is there already. */
static bool is_loaded(const char *name) {
  KEEP_ERRNO;
  void *handle = (union loader){next_dlopen}.open(name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle) dlclose(handle);
  return handle;
}

/* The driver's own parts, and the one that CUPTI binds deeply, use none of the program's memory. */
static bool is_trusted(const char *name) {
  return strstr(name, "libnvidia-") == name || strstr(name, "libnvperf_") == name;
}

/* Whether to load the library here and inspect it. One that would bypass the hooks, but that only
 * its caller's search can find, is assumed to reach the driver. */
static bool must_inspect(Lmid_t space, const char *name, int flags) {
  if (!name || flags & RTLD_NOLOAD || shim_state == SHIM_PASSIVE) return false;
  blind_note_library(name);
  if (space == LM_ID_BASE && (!(flags & RTLD_DEEPBIND) || is_loaded(name))) return false;
  if (strchr(name, '/') && !strchr(name, '$')) return true;
  if (!is_trusted(name)) blind_stop_moving(CAUSE);
  return false;
}

/* These choose where to jump. */
void *dlopen_route(const char *name, int flags);
void *dlmopen_route(Lmid_t space, const char *name, int flags);

__attribute__((used)) void *dlopen_route(const char *name, int flags) {
  if (!next_dlopen) next_dlopen = dlsym_of_libc(RTLD_NEXT, "dlopen");
  return must_inspect(LM_ID_BASE, name, flags) ? (union loader){.open = open_and_inspect}.address
                                               : next_dlopen;
}

__attribute__((used)) void *dlmopen_route(Lmid_t space, const char *name, int flags) {
  if (!next_dlopen) next_dlopen = dlsym_of_libc(RTLD_NEXT, "dlopen");
  if (!next_dlmopen) next_dlmopen = dlsym_of_libc(RTLD_NEXT, "dlmopen");
  return must_inspect(space, name, flags) ? (union loader){.open_in = open_in_and_inspect}.address
                                          : next_dlmopen;
}
