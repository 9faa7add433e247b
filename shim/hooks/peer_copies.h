/* Between cards without peer access, the driver stages an ordinary copy of its own blocks through
 * the host. For mapped pages it does that only in the calls that name both contexts. */
#pragma once

#include "shim/cuda/paging/operands.h"

/* Makes such a call instead, if these are the operands of an ordinary copy that needs it. False if
 * it made none. The stream is never null. */
bool copy_as_peers(const struct typed_operand *operands, CUstream stream, CUresult *result);
