/* requester_find: tells from the native stack who made a call, and asks Python where the stack
 * cannot tell. */
#include "shim/frameworks/callers.h"

#include "shim/base/scope.h"
#include "shim/frameworks/framework.h"

#include <string.h>

struct reading {
  struct requester requester;
  struct object object; /* of the latest frame */
  bool named, passed_binding, passed_libc, from_interpreter;
};

static bool read_frame(const void *address, const void *stack, void *state) {
  (void)stack;
  struct reading *reading = state;
  struct requester *requester = &reading->requester;
  struct object *object = &reading->object;
  if (!object_holds(object, address) && !object_find(address, object))
    *object = (struct object){.name = "unknown"};
  if (object->role == ROLE_ALLOCATOR) requester->allocators |= FRAMEWORK_BIT(object->framework);
  if (reading->named) return true;

  if (object->role == ROLE_BINDING) reading->passed_binding = true;
  if (object->role == ROLE_LIBC) reading->passed_libc = true;
  if (object_wraps(object)) return true;
  reading->named = true;
  memcpy(requester->library, object->name, sizeof requester->library);
  if (object->role == ROLE_ALLOCATOR) requester->framework = object->framework;
  reading->from_interpreter = object->role == ROLE_INTERPRETER;
  /* Inside pthread_once, the runtime does hold a lock. */
  requester->from_binding = reading->passed_binding && !reading->passed_libc &&
                            (reading->from_interpreter || object->framework == FRAMEWORK_CUPY);
  return true;
}

struct requester requester_find(void) {
  KEEP_ERRNO;
  struct reading reading = {.requester.library = "unknown"};
  stack_walk(read_frame, &reading);
  struct requester *requester = &reading.requester;
  const struct framework_traits *traits = framework_traits(requester->framework);
  if (traits->retries)
    requester->retries = traits->retries(requester);
  else if (reading.from_interpreter && objects_frameworks() & FRAMEWORK_BIT(FRAMEWORK_NUMBA))
    numba_recognise(requester);
  return *requester;
}
