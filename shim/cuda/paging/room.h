/* Asks other processes to make room for a pool's pages, waits for it, and says how much is promised
 * to those that were waiting first. pool/backend.h describes the calls. */
#pragma once

#include <stdint.h>

uint64_t room_seek(void *device, uint64_t bytes);
void room_wait(void *device, uint64_t bytes);
uint64_t room_promised(void *device);
