/* What the hooks for legacy IPC handles share with others. */
#pragma once

#include "pool/sharing.h"
#include "shim/cuda/context.h"

/* For a plain block of the arena. */
CUresult ipc_issue(CUipcMemHandle *handle, const struct device *device, struct memory_name name);

/* free.c: waits for the context's work, also during a capture. */
CUresult wait_as_a_free_does(struct context *context);
