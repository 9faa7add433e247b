/* The library's own threads. They are detached and block every signal but those of their own
 * faults, so the program's other handlers never run on them and its sigwait still sees everything.
 */
#pragma once

#include <stdbool.h>

/* `name` is what ps and debuggers show, cut to 15 bytes. False if no thread could be started.
 * Keeps errno and the caller's signal mask. */
bool thread_start(const char *name, void *(*body)(void *), void *argument);
