/* FNV-1a. Other processes verify the checksums of shared records and tickets with this function, so
 * it must not change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_of(const void *start, size_t length) {
  const unsigned char *bytes = start;
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < length; i++) hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
  return hash;
}
