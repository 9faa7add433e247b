/* Between cards without peer access, the driver stages an ordinary copy of its own blocks through
 * the host. For mapped pages it does that only in the calls that name both contexts. */
#pragma once

#include "shim/cuda/paging/operands.h"

/* If the operands are those of an ordinary copy that needs such staging, makes the matching
 * cuMemcpyPeer or cuMemcpy3DPeer call instead, sets `*result` and returns true. `stream` is never
 * null. */
bool copy_as_peers(const struct typed_operand *operands, CUstream stream, CUresult *result);
