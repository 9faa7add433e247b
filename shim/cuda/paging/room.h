/* The room that a pool's pages get from other processes, and leave to them. pool/backend.h
 * describes the calls. */
#pragma once

#include <stdint.h>

uint64_t room_seek(void *device, uint64_t bytes);
void room_wait(void *device, uint64_t bytes);
uint64_t room_promised(void *device);
