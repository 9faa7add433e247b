/* Finds out which exceptions the C++ functions on this thread's stack would catch, by reading their
 * exception tables. It needs no symbols, and throws nothing. */
#pragma once

#include "shim/frameworks/objects.h"

/* Whether a frame is inside a `try` whose `catch` names exactly `type`, a mangled name. Frames of
 * wrappers and of the frameworks' allocators do not count. The search ends at the interpreter, or
 * at a loaded object whose name is `boundary`. */
bool stack_catches(const char *type, const char *boundary);
