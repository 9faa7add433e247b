/* seek_room, wait_for_room and promised_room of pool/backend.h: they ask other processes to make
 * room on the card, wait for that room, and give the bytes that are promised to earlier waiters. */
#pragma once

#include <stdint.h>

uint64_t room_seek(void *device, uint64_t bytes);
void room_wait(void *device, uint64_t bytes);
uint64_t room_promised(void *device);
