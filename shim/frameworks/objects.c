#include "shim/frameworks/objects.h"

#include "shim/frameworks/framework.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

enum { FRAMES_MAX = 256 };

/* The first match counts, and a framework's own files come before these. Wheels put a hash after
 * the name of a library that they bundle. */
static const struct known_file known_files[] = {
    {"libcuda.so*", ROLE_WRAPPER, NULL},
    {"libcudart[.-]*", ROLE_WRAPPER, NULL},
    {"libffi[.-]*", ROLE_WRAPPER, NULL},
    {"libc.so*", ROLE_LIBC, NULL},
    {"libpthread.so*", ROLE_LIBC, NULL},
    {"_ctypes.*", ROLE_BINDING, NULL},
    {"_cffi_backend.*", ROLE_BINDING, NULL},
    {"*/cuda/bindings/*.cpython-*", ROLE_BINDING, NULL},
    {"*/cuda/_cuda/ccuda.cpython-*", ROLE_BINDING, NULL}, /* cuda-python before 12.6 */
    {"*/cuda/_lib/ccudart/*.cpython-*", ROLE_BINDING, NULL},
    {"*/cuda/ccuda*.cpython-*", ROLE_BINDING, NULL},
    {"*/cuda/cuda.cpython-*", ROLE_BINDING, NULL},
    {"*/cuda/cudart.cpython-*", ROLE_BINDING, NULL},
    {"libpython3*", ROLE_INTERPRETER, NULL},
    {"python", ROLE_INTERPRETER, NULL},
    {"python3*", ROLE_INTERPRETER, NULL},
    {0},
};

/* A project or a home may have the name of a package, and hold a whole environment. */
static bool is_in_package(const char *path, const char *package) {
  for (const char *at = strstr(path, package); at; at = strstr(at + 1, package)) {
    char marker[NAME_MAX * 4];
    int length =
        snprintf(marker, sizeof marker, "%.*s%s__init__.py", (int)(at - path), path, package);
    if ((size_t)length < sizeof marker && access(marker, F_OK) == 0) return true;
  }
  return false;
}

static const struct known_file *match(const struct known_file *known, const char *path) {
  for (; known && known->pattern; known++)
    if (fnmatch(known->pattern, strchr(known->pattern, '/') ? path : basename(path), 0) == 0 &&
        (!known->package || is_in_package(path, known->package)))
      return known;
  return NULL;
}

static void cut_at(char *name, const char *ending) {
  char *found = strstr(name, ending);
  if (found && found != name) *found = '\0';
}

static void describe(const char *path, struct object *object) {
  const struct known_file *known = NULL;
  for (enum framework framework = 0; !known && framework < FRAMEWORKS; framework++)
    if ((known = match(framework_traits(framework)->files, path))) object->framework = framework;
  if (!known) known = match(known_files, path);
  if (known) object->role = known->role;
  const char *name = object->framework ? framework_name(object->framework) : basename(path);
  snprintf(object->name, sizeof object->name, "%.*s", LIBRARY_NAME_SIZE - 1, name);
  cut_at(object->name, ".cpython-");
  cut_at(object->name, ".so.");
  size_t length = strlen(object->name);
  if (length > 3 && strcmp(object->name + length - 3, ".so") == 0) object->name[length - 3] = '\0';
}

/* The loader has no name for the program itself. */
static void describe_program(struct object *object) {
  char path[NAME_MAX * 2];
  ssize_t length = readlink("/proc/self/exe", path, sizeof path);
  bool whole = length > 0 && (size_t)length < sizeof path;
  if (whole) path[length] = '\0';
  describe(whole ? path : program_invocation_name, object);
}

struct search {
  const void *address;
  struct object *object;
};

static struct object extent_of(const struct dl_phdr_info *info) {
  struct object object = {.start = UINTPTR_MAX};
  for (size_t i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD) continue;
    uintptr_t start = info->dlpi_addr + segment->p_vaddr;
    if (start < object.start) object.start = start;
    if (start + segment->p_memsz > object.end) object.end = start + segment->p_memsz;
  }
  return object;
}

static int search_object(struct dl_phdr_info *info, size_t size, void *state) {
  (void)size;
  const struct search *search = state;
  struct object object = extent_of(info);
  if (!object_holds(&object, search->address)) return 0;

  if (info->dlpi_name[0])
    describe(info->dlpi_name, &object);
  else
    describe_program(&object);
  if (object_holds(&object, known_files)) object.role = ROLE_WRAPPER; /* gpushim, by any name */
  *search->object = object;
  return 1;
}

/* Unlike dladdr, dl_iterate_phdr does not wait for another thread's library constructors. */
bool object_find(const void *address, struct object *object) {
  return dl_iterate_phdr(search_object, &(struct search){address, object}) != 0;
}

static int note_framework(struct dl_phdr_info *info, size_t size, void *state) {
  (void)size;
  unsigned *frameworks = state;
  for (enum framework framework = 0; framework < FRAMEWORKS; framework++)
    if (!(*frameworks & FRAMEWORK_BIT(framework)) &&
        match(framework_traits(framework)->files, info->dlpi_name))
      *frameworks |= FRAMEWORK_BIT(framework);
  return 0;
}

unsigned objects_frameworks(void) {
  unsigned frameworks = 0;
  dl_iterate_phdr(note_framework, &frameworks);
  return frameworks;
}

struct walk {
  frame_visitor *visit;
  void *state;
  int frames;
};

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *state) {
  struct walk *walk = state;
  const void *address = (const void *)_Unwind_GetIP(context);
  bool more = address && walk->visit(address, (const void *)_Unwind_GetCFA(context), walk->state);
  return more && ++walk->frames < FRAMES_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Unlike glibc's backtrace, the unwinder itself can stop early and says where each frame lies. */
void stack_walk(frame_visitor *visit, void *state) {
  (void)_Unwind_Backtrace(visit_frame, &(struct walk){.visit = visit, .state = state});
}

struct reentry {
  struct object own;
  bool has_left, is_found;
};

static bool find_reentry(const void *address, const void *stack, void *state) {
  (void)stack;
  struct reentry *reentry = state;
  bool is_own = object_holds(&reentry->own, address);
  reentry->is_found = is_own && reentry->has_left;
  reentry->has_left |= !is_own;
  return !reentry->is_found;
}

static int find_own_extent(struct dl_phdr_info *info, size_t size, void *object) {
  (void)size;
  *(struct object *)object = extent_of(info);
  return object_holds(object, known_files);
}

bool stack_has_reentered(void) {
  struct reentry reentry = {0};
  if (dl_iterate_phdr(find_own_extent, &reentry.own)) stack_walk(find_reentry, &reentry);
  return reentry.is_found;
}

bool library_communicates(const char *name) {
  return strstr(name, "libnccl") || strstr(name, "libnvshmem") || strstr(name, "libuc");
}

static bool find_communicator(const void *address, const void *stack, void *is_found) {
  (void)stack;
  struct object object;
  return !(*(bool *)is_found = object_find(address, &object) && library_communicates(object.name));
}

bool stack_communicates(void) {
  bool is_found = false;
  stack_walk(find_communicator, &is_found);
  return is_found;
}
