/* The backend's calls for moving pages. pool/backend.h describes them. */
#pragma once

#include "pool/pool.h"

int moves_copy_begin(void *device, enum direction direction, uint64_t to, uint64_t from,
                     uint64_t bytes);
int moves_copy_end(void *device, enum direction direction);
int moves_copy(void *device, uint64_t to, uint64_t from, uint64_t bytes);
int moves_grant_as(void *device, uint64_t address, uint64_t bytes, struct access access);
void moves_log_use(void *device, uint64_t launch, uint64_t address, uint64_t bytes, unsigned use);
