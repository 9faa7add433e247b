#include "shim/frameworks/max.h"

#include "shim/base/symbols.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/context.h"

static void *open_library_at(const void *address) {
  Dl_info info;
  return dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

bool max_bind(struct max_runtime *runtime, void *create_buffer) {
  *runtime = (struct max_runtime){0};
  memcpy((void *)&runtime->create_buffer, (const void *)&create_buffer, sizeof create_buffer);
  void *library = open_library_at(create_buffer);
  bool known =
      library &&
      dlsym_into((void *)&runtime->synchronize, library, "AsyncRT_DeviceContext_synchronize") &&
      dlsym_into((void *)&runtime->release_buffer, library, "AsyncRT_DeviceBuffer_release") &&
      dlsym_into((void *)&runtime->free_error, library, "AsyncRT_DeviceContext_strfree");
  dlerror_clear();
  return known;
}

static bool is_ours(const void *address) {
  static const char here;
  Dl_info theirs;
  Dl_info ours;
  return dladdr(address, &theirs) && dladdr(&here, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/* Closes the library. */
static void *find_through(void *library) {
  if (!library) return NULL;
  void *function = dlsym_of_libc(library, MAX_CREATE_BUFFER);
  dlclose(library);
  return function && !is_ours(function) ? function : NULL;
}

/* An extension of Python's has MAX outside the global scope. A tail call hides the caller. */
void *max_find_create_buffer(const void *caller) {
  void *function = dlsym_of_libc(RTLD_NEXT, MAX_CREATE_BUFFER);
  if (!function) function = find_through(open_library_at(caller));
  if (!function)
    function = find_through(dlopen("libAsyncRTMojoBindings.so", RTLD_LAZY | RTLD_NOLOAD));
  dlerror_clear();
  return function;
}

bool max_is_out_of_memory(const char *error) { return error && strstr(error, "OUT_OF_MEMORY"); }

static bool went_well(const struct max_runtime *runtime, const char *error) {
  if (error) runtime->free_error(error);
  return !error;
}

/* MAX's synchronise has no deadline, so it is called only once the work has retired. */
static bool synchronize(const struct max_runtime *runtime, void *max_context,
                        const struct device *device, uint64_t deadline) {
  for (struct context *context = contexts(); context; context = context->next)
    if (context->id && (!device || context->device == device) &&
        backend_context_await(context, deadline) != STATUS_OK)
      return false;
  return went_well(runtime, runtime->synchronize(max_context));
}

bool max_collect(const struct max_runtime *runtime, void *context, const struct device *device,
                 uint64_t deadline) {
  if (!synchronize(runtime, context, device, deadline)) return false;
  /* Frees that are waiting get their event only at the next free. */
  void *buffer = NULL;
  void *address = NULL;
  if (went_well(runtime, runtime->create_buffer(&buffer, &address, context, 1, 1)))
    runtime->release_buffer(buffer);
  return synchronize(runtime, context, device, deadline);
}
