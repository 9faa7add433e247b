#include "shim/frameworks/objects.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

enum { FRAMES_MAX = 256 };

/* The first match counts. A pattern with a slash is for the whole path, any other for the file's
 * name. Wheels put a hash after the name of a library that they bundle. */
static const struct known_file {
  const char *pattern;
  enum role role;
  enum framework framework;
} known_files[] = {
    {"libcuda.so*", ROLE_WRAPPER, FRAMEWORK_NONE},
    {"libcudart[.-]*", ROLE_WRAPPER, FRAMEWORK_NONE},
    {"libffi[.-]*", ROLE_WRAPPER, FRAMEWORK_NONE},
    {"libc.so*", ROLE_LIBC, FRAMEWORK_NONE},
    {"libpthread.so*", ROLE_LIBC, FRAMEWORK_NONE},
    {"_ctypes.*", ROLE_BINDING, FRAMEWORK_NONE},
    {"_cffi_backend.*", ROLE_BINDING, FRAMEWORK_NONE},
    {"*/cupy_backends/cuda/api/*", ROLE_BINDING, FRAMEWORK_CUPY},
    {"*/cuda/bindings/*.cpython-*", ROLE_BINDING, FRAMEWORK_NONE},
    {"*/cuda/_cuda/ccuda.cpython-*", ROLE_BINDING, FRAMEWORK_NONE}, /* cuda-python before 12.6 */
    {"*/cuda/_lib/ccudart/*.cpython-*", ROLE_BINDING, FRAMEWORK_NONE},
    {"*/cuda/ccuda*.cpython-*", ROLE_BINDING, FRAMEWORK_NONE},
    {"*/cuda/cuda.cpython-*", ROLE_BINDING, FRAMEWORK_NONE},
    {"*/cuda/cudart.cpython-*", ROLE_BINDING, FRAMEWORK_NONE},
    {"libc10_cuda[.-]*", ROLE_ALLOCATOR, FRAMEWORK_TORCH},
    {"*/cupy/cuda/memory.*", ROLE_ALLOCATOR, FRAMEWORK_CUPY},
    {"*/cupy/*.cpython-*", ROLE_OTHER, FRAMEWORK_CUPY},
    {"*/numba/*.cpython-*", ROLE_OTHER, FRAMEWORK_NUMBA},
    {"libpython3*", ROLE_INTERPRETER, FRAMEWORK_NONE},
    {"python", ROLE_INTERPRETER, FRAMEWORK_NONE},
    {"python3*", ROLE_INTERPRETER, FRAMEWORK_NONE},
};

static bool matches(const struct known_file *known, const char *path) {
  return fnmatch(known->pattern, strchr(known->pattern, '/') ? path : basename(path), 0) == 0;
}

static void cut_at(char *name, const char *ending) {
  char *found = strstr(name, ending);
  if (found && found != name) *found = '\0';
}

static void describe(const char *path, struct object *object) {
  for (size_t i = 0; i < sizeof known_files / sizeof *known_files; i++) {
    if (!matches(&known_files[i], path)) continue;
    object->role = known_files[i].role;
    object->framework = known_files[i].framework;
    break;
  }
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
  for (size_t i = 0; i < sizeof known_files / sizeof *known_files; i++) {
    const struct known_file *known = &known_files[i];
    unsigned bit = FRAMEWORK_BIT(known->framework);
    if (known->framework && !(*frameworks & bit) && matches(known, info->dlpi_name))
      *frameworks |= bit;
  }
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
