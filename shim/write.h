/* Writing as a guest: a closed pipe and a file size limit give an error, and not the signal that
 * would end the program. */
#pragma once

#include <stddef.h>

/* Writes all of `text`. Returns zero or the errno. */
int write_quietly(int descriptor, const char *text, size_t length);
