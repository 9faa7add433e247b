/* The hooks for cuIpc memory handles. The driver has no such handle for a block that is made of
 * pages, so the program gets a ticket (cuda/sharing/ticket.h) in its place. */
#include "shim/hooks/ipc.h"
#include "shim/base/log.h"
#include "shim/cuda/sharing/borrower.h"
#include "shim/cuda/sharing/lender.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

#include <string.h>

_Static_assert(sizeof(struct ticket) == sizeof(CUipcMemHandle), "a ticket fills a handle");

CUresult ipc_issue(CUipcMemHandle *handle, const struct device *device, struct memory_name name) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  struct ticket ticket;
  if (!device->lends && !atomic_flag_test_and_set(&said))
    log_line(LOG_LEVEL_ERROR,
             "cuIpcGetMemHandle failed, because gpushim has made that block from pages which the "
             "driver cannot export");
  if (!device->lends || !lender_issue(device, name, &ticket)) return CUDA_ERROR_INVALID_VALUE;
  memcpy(handle, &ticket, sizeof ticket);
  return CUDA_SUCCESS;
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  struct ticket ticket;
  memcpy(&ticket, &handle, sizeof ticket);
  if (!shim_is_active() || !ticket_is_ours(&ticket))
    return driver()->cuIpcOpenMemHandle_v2(address, handle, flags);
  if (!address || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  struct context *context = context_current(NULL);
  if (!context || lender_has_issued(&ticket)) return CUDA_ERROR_INVALID_CONTEXT;
  return borrow_block(&ticket, context, address);
}

CUresult hook_cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  RETURN_ATTEMPT_WITH_RESCUE(cuIpcOpenMemHandle_v2, IN_CONTEXT,
                             open_handle(address, handle, flags));
}

CUresult hook_cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  struct ticket ticket;
  memcpy(&ticket, &handle, sizeof ticket);
  return ticket_is_ours(&ticket) ? hook_cuIpcOpenMemHandle_v2(address, handle, flags)
                                 : driver()->cuIpcOpenMemHandle(address, handle, flags);
}

/* The driver's call waits for the context as a free does. */
CUresult hook_cuIpcCloseMemHandle(CUdeviceptr address) {
  struct span block;
  struct context *context = NULL;
  if (!shim_is_active() || !borrowed_block_around(address, &block, &context))
    return driver()->cuIpcCloseMemHandle(address);
  CUresult result = wait_as_a_free_does(context);
  return result == CUDA_SUCCESS ? borrowed_block_close(address) : result;
}
