/* Byte counts and times for people to read, the same in every locale. */
#pragma once

#include <stdint.h>

struct size_text {
  char text[24];
};

/* "512 B" or "8.0 GiB". Returned by value, so size_text(n).text can be an argument of a call. */
struct size_text size_text(uint64_t bytes);

struct time_text {
  char text[24];
};

/* "0 s", "12 ms" or "3.4 s". */
struct time_text time_text(uint64_t ns);
