/* The loaded objects and the frames of this thread's stack, with what gpushim knows of each object
 * from its file name. Nothing here keeps errno. */
#pragma once

#include "shim/frameworks/callers.h"

#include <stdbool.h>
#include <stdint.h>

enum role {
  ROLE_OTHER,
  ROLE_WRAPPER,     /* gpushim, the driver, the runtime */
  ROLE_LIBC,        /* counts as a wrapper, since pthread_once shows up amid the runtime's frames */
  ROLE_BINDING,     /* a wrapper that Python calls, such as ctypes or cuda-python */
  ROLE_INTERPRETER, /* Python */
  ROLE_ALLOCATOR,   /* the library that holds a framework's allocator */
};

/* `pattern` is for fnmatch. With a slash it is matched against the whole path, and otherwise
 * against the file's name. */
struct known_file {
  const char *pattern;
  enum role role;
  /* if not null, "/name/": the path must have this folder, with an __init__.py */
  const char *package;
};

struct object {
  uintptr_t start, end;
  enum role role;
  enum framework framework; /* the framework that the object belongs to, if any */
  char name[LIBRARY_NAME_SIZE];
};

static inline bool object_wraps(const struct object *object) {
  return object->role == ROLE_WRAPPER || object->role == ROLE_LIBC || object->role == ROLE_BINDING;
}

static inline bool object_holds(const struct object *object, const void *address) {
  return object->start <= (uintptr_t)address && (uintptr_t)address < object->end;
}

/* False for an address in no file, such as generated code. */
bool object_find(const void *address, struct object *object);

/* FRAMEWORK_BITs of the frameworks whose libraries are loaded. It needs no interpreter. */
unsigned objects_frameworks(void);

/* `address` is where the frame resumes, and its callees' frames lie below `stack`. Returns true to
 * continue the walk. */
typedef bool frame_visitor(const void *address, const void *stack, void *state);

/* Visits at most 256 frames, innermost first. The walk ends at generated code. */
void stack_walk(frame_visitor *visit, void *state);

/* Whether gpushim is also further up the stack, as in a signal handler that has interrupted it. */
bool stack_has_reentered(void);

/* Whether the named library, or any library on this thread's stack, communicates between cards:
 * NCCL, NVSHMEM, UCX or UCC. */
bool library_communicates(const char *name);
bool stack_communicates(void);
