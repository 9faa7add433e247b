/* A pause: no work is queued or running in any context of the process, so mappings may change.
 *
 * There is no pause during a capture, or in a process that can queue work without passing the gate.
 * Drivers before CUDA 12.5 have no event for a whole context, so there a pause is possible only if
 * the pools have followed all work from the start. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Waits with the gate open until the queued work has ended, then closes the gate and waits for what
 * was queued meanwhile. STATUS_BUSY if that is not done by the deadline, and STATUS_DECLINED if
 * there can be no pause now. After a timeout, calls wait only 1 ms for a while. Hold no lock. */
int pause_begin(uint64_t deadline);
void pause_end(void);

/* Whether a library such as NCCL is on the calling thread's stack. The pointer is set before the
 * library is active. */
extern bool (*pause_is_amid_collective)(void);
