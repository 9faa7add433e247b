/* Arrays, modules and libraries: objects that take device memory and have no address. A library is
 * loaded at once into the current context, if there is one. */
#include "tests/support/sim/driver.h"

typedef struct Consumer {
  Node handle;
  Node **registry;
  Owned owned;
  int device;
  uint64_t bytes;
} Consumer;

static Node *arrays, *mipmaps, *modules, *libraries;

static void unload(void *object) {
  Consumer *consumer = object;
  card_refund(consumer->device, consumer->bytes);
  LIST_REMOVE(&consumer->owned, link);
  consumer->owned.object = NULL;
}

static void destroy(void *object) {
  Consumer *consumer = object;
  if (consumer->owned.object) unload(consumer);
  tree_remove(consumer->registry, &consumer->handle);
  free(consumer);
}

/* `handle` points to a handle of any of the four types. */
static CUresult create(Node **registry, void *handle, uint64_t bytes) {
  Context *context = NULL;
  REQUIRE(handle);
  bytes = round_up(bytes, PAGE);
  if (registry != &libraries || context_current()) {
    TRY(context_usable(NULL, &context));
    TRY(card_charge(context->device, bytes));
  }
  Consumer *consumer = NEW(Consumer);
  *consumer =
      (Consumer){.registry = registry, .device = context ? context->device : HOST, .bytes = bytes};
  register_handle(registry, &consumer->handle);
  if (context)
    context_own(context->root, &consumer->owned, consumer,
                registry == &libraries ? unload : destroy);
  void *address = consumer;
  memcpy(handle, &address, sizeof address);
  return CUDA_SUCCESS;
}

static CUresult destroy_handle(Node *registry, const void *handle) {
  Consumer *consumer = tree_at(registry, (uintptr_t)handle);
  if (!consumer) return CUDA_ERROR_INVALID_HANDLE;
  destroy(consumer);
  return CUDA_SUCCESS;
}

static uint64_t channel_bytes(CUarray_format format) {
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT8:
  case CU_AD_FORMAT_SIGNED_INT8:
    return 1;
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF:
    return 2;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT:
    return 4;
  default:
    return 0;
  }
}

static CUresult create_array(Node **registry, void *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                             unsigned levels) {
  const size_t longest = 131072;
  REQUIRE(shape && shape->Width && shape->Width <= longest && shape->Height <= longest &&
          shape->Depth <= longest);
  REQUIRE(channel_bytes(shape->Format) &&
          (shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4));
  TRY(capture_check_unsafe());
  uint64_t texels = 0;
  for (unsigned level = 0;
       level < larger(levels, 1) && (shape->Width | shape->Height | shape->Depth) >> level; level++)
    texels += larger(shape->Width >> level, 1) * larger(shape->Height >> level, 1) *
              larger(shape->Depth >> level, 1);
  return create(registry, handle, texels * shape->NumChannels * channel_bytes(shape->Format));
}

SIM_API CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
  ENTER(cuArrayCreate);
  REQUIRE(shape);
  CUDA_ARRAY3D_DESCRIPTOR flat = {.Width = shape->Width,
                                  .Height = shape->Height,
                                  .Format = shape->Format,
                                  .NumChannels = shape->NumChannels};
  return create_array(&arrays, array, &flat, 1);
}

SIM_API CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  ENTER(cuArray3DCreate);
  return create_array(&arrays, array, shape, 1);
}

SIM_API CUresult cuArrayDestroy(CUarray array) {
  ENTER(cuArrayDestroy);
  return destroy_handle(arrays, array);
}

SIM_API CUresult cuMipmappedArrayCreate(CUmipmappedArray *array,
                                        const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
  ENTER(cuMipmappedArrayCreate);
  return create_array(&mipmaps, array, shape, levels);
}

SIM_API CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  ENTER(cuMipmappedArrayDestroy);
  return destroy_handle(mipmaps, array);
}

static CUresult load(Node **registry, void *handle, const char *image) {
  REQUIRE(image);
  bool sized = strncmp(image, SIM_IMAGE, strlen(SIM_IMAGE)) == 0;
  return create(registry, handle,
                sized ? parse_size("an image's size", image + strlen(SIM_IMAGE)) : 0);
}

SIM_API CUresult cuModuleLoad(CUmodule *module, const char *path) {
  ENTER(cuModuleLoad);
  return load(&modules, module, path);
}

SIM_API CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER(cuModuleLoadData);
  return load(&modules, module, image);
}

SIM_API CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
  ENTER(cuModuleLoadFatBinary);
  return load(&modules, module, image);
}

// NOLINTBEGIN(readability-non-const-parameter): the signatures are the driver's
SIM_API CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                                    CUjit_option *options, void **values) {
  ENTER(cuModuleLoadDataEx);
  REQUIRE(!count || (options && values));
  return load(&modules, module, image);
}

SIM_API CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                                   void **jit_values, unsigned jit_count, CUlibraryOption *options,
                                   void **values, unsigned count) {
  ENTER(cuLibraryLoadData);
  REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)));
  return load(&libraries, library, image);
}

SIM_API CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path,
                                       CUjit_option *jit_options, void **jit_values,
                                       unsigned jit_count, CUlibraryOption *options, void **values,
                                       unsigned count) {
  ENTER(cuLibraryLoadFromFile);
  REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)));
  return load(&libraries, library, path);
}
// NOLINTEND(readability-non-const-parameter)

SIM_API CUresult cuModuleUnload(CUmodule module) {
  ENTER(cuModuleUnload);
  return destroy_handle(modules, module);
}

SIM_API CUresult cuLibraryUnload(CUlibrary library) {
  ENTER(cuLibraryUnload);
  return destroy_handle(libraries, library);
}

SIM_API CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(cuModuleGetFunction);
  REQUIRE(function && name);
  if (!tree_at(modules, (uintptr_t)module) && !tree_at(libraries, (uintptr_t)module))
    return CUDA_ERROR_INVALID_HANDLE;
  *function = inspector_named(name) ? inspector_named(name) : sim_function();
  return CUDA_SUCCESS;
}

SIM_API CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
  ENTER(cuLibraryGetModule);
  REQUIRE(module);
  if (!tree_at(libraries, (uintptr_t)library)) return CUDA_ERROR_INVALID_HANDLE;
  *module = (CUmodule)library;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  ENTER(cuLibraryGetKernel);
  REQUIRE(kernel && name);
  if (!tree_at(libraries, (uintptr_t)library)) return CUDA_ERROR_INVALID_HANDLE;
  *kernel = (CUkernel)sim_function();
  return CUDA_SUCCESS;
}

SIM_API CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  ENTER(cuKernelGetFunction);
  REQUIRE(function);
  if ((CUfunction)kernel != sim_function()) return CUDA_ERROR_INVALID_HANDLE;
  *function = sim_function();
  return CUDA_SUCCESS;
}

static CUresult get_global(CUdeviceptr *address, size_t *bytes, bool is_loaded, const char *name) {
  REQUIRE((address || bytes) && name);
  if (!is_loaded) return CUDA_ERROR_INVALID_HANDLE;
  if (strcmp(name, SIM_VARIABLE) != 0) return CUDA_ERROR_NOT_FOUND;
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  if (address) TRY(variable_find(context, address));
  if (bytes) *bytes = SIM_VARIABLE_BYTES;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                                      const char *name) {
  ENTER(cuModuleGetGlobal);
  return get_global(address, bytes, tree_at(modules, (uintptr_t)module), name);
}

SIM_API CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library,
                                    const char *name) {
  ENTER(cuLibraryGetGlobal);
  return get_global(address, bytes, tree_at(libraries, (uintptr_t)library), name);
}

/* Every attribute of the one kernel is 0. */

static CUresult check_function(const void *function) {
  return function == sim_function() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult get_attribute(int *value, CUfunction_attribute attribute, const void *function) {
  REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
  *value = 0;
  return check_function(function);
}

static CUresult set_attribute(int value, CUfunction_attribute attribute, const void *function) {
  REQUIRE(value == 0 && attribute < CU_FUNC_ATTRIBUTE_MAX);
  return check_function(function);
}

SIM_API CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel,
                                      CUdevice device) {
  ENTER(cuKernelGetAttribute);
  REQUIRE(device >= 0 && device < config.device_count);
  return get_attribute(value, attribute, kernel);
}

SIM_API CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                                      CUdevice device) {
  ENTER(cuKernelSetAttribute);
  REQUIRE(device >= 0 && device < config.device_count);
  return set_attribute(value, attribute, kernel);
}

SIM_API CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                                    CUfunction function) {
  ENTER(cuFuncGetAttribute);
  return get_attribute(value, attribute, function);
}

SIM_API CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute,
                                    int value) {
  ENTER(cuFuncSetAttribute);
  return set_attribute(value, attribute, function);
}

SIM_API CUresult cuFuncLoad(CUfunction function) {
  ENTER(cuFuncLoad);
  return check_function(function);
}

SIM_API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, CUfunction function, int block_size, size_t shared_bytes, unsigned flags) {
  ENTER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);
  REQUIRE(blocks && block_size > 0 && !shared_bytes && flags <= 1);
  *blocks = 2048 / block_size;
  return check_function(function);
}
