/* What ipc.c shares with pointers.c and free.c. */
#pragma once

#include "pool/sharing.h"
#include "shim/cuda/context.h"

/* cuIpcGetMemHandle for a plain block of the arena: writes a ticket into `handle`. */
CUresult ipc_issue(CUipcMemHandle *handle, const struct device *device, struct memory_name name);

/* Waits for the context's work as cuMemFree does, even during a capture. Defined in free.c. */
CUresult wait_as_a_free_does(struct context *context);
