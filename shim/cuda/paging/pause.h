/* A pause: no work is queued or running in any context of the process, so mappings may change.
 *
 * There is none during a capture, or in a process that can queue work past the gate. Before CUDA
 * 12.5, which has events for a whole context, there is one only if the pools have followed all work
 * from the start. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Waits with the gate open until the queued work has retired, then closes it and waits for the
 * rest. STATUS_BUSY if that is not done by the deadline, and STATUS_DECLINED if there can be no
 * pause now. After deadlines have passed, it waits less for a while. Hold no lock. */
int pause_begin(uint64_t deadline);
void pause_end(void);

/* Whether a library of collectives is making the call. Set before the library is active. */
extern bool (*pause_is_amid_collective)(void);
