/* The hooks for modules and libraries that paging needs: a managed variable is a blind spot, and an
 * unload makes the cached parameters of kernels stale. */
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

static CUresult get_global(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  RETURN_WITH_RESCUE(cuModuleGetGlobal_v2, IN_CONTEXT, address, bytes, module, name);
}

CUresult hook_cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                                   const char *name) {
  CUresult result = get_global(address, bytes, module, name);
  if (result != CUDA_SUCCESS || !address || !shim_is_active() || !blind_may_unmap()) return result;
  unsigned is_managed = 0;
  (void)driver_table.cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, *address);
  return is_managed ? blind_keep_mapped(MANAGED_MEMORY) : result;
}

static CUresult get_managed(CUdeviceptr *address, size_t *bytes, CUlibrary library,
                            const char *name) {
  RETURN_WITH_RESCUE(cuLibraryGetManaged, IN_CONTEXT, address, bytes, library, name);
}

CUresult hook_cuLibraryGetManaged(CUdeviceptr *address, size_t *bytes, CUlibrary library,
                                  const char *name) {
  CUresult result = get_managed(address, bytes, library, name);
  return result == CUDA_SUCCESS && shim_is_active() ? blind_keep_mapped(MANAGED_MEMORY) : result;
}

CUresult hook_cuModuleUnload(CUmodule module) {
  work_forget_kernels();
  CUresult result = driver()->cuModuleUnload(module);
  work_forget_kernels();
  return result;
}

CUresult hook_cuLibraryUnload(CUlibrary library) {
  work_forget_kernels();
  CUresult result = driver()->cuLibraryUnload(library);
  work_forget_kernels();
  return result;
}
