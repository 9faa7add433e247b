/* What the C++ functions on this thread's stack would catch, from their tables for the unwinder. It
 * needs no symbols, and throws nothing. */
#pragma once

#include "shim/frameworks/objects.h"

/* Whether a `catch` around a call that is under way names this very type, by its mangled name. Only
 * frames outside the frameworks' allocators count, up to the interpreter or an object with the name
 * `boundary`. */
bool stack_catches(const char *type, const char *boundary);
