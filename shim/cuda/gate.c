#include "shim/cuda/gate.h"

#include "shim/cuda/stream.h"

void gate_enter(enum gate_kind kind, CUstream stream) {
  if (kind == GATE_QUEUES_ALL) devices_seal_all();
  if (kind == GATE_QUEUES || kind == GATE_STALLS) devices_seal(stream);
  uint64_t id = kind == GATE_STALLS && devices() ? stream_identify(stream) : 0;
  struct device *device = NULL;
  struct lane *lane = NULL;
  if (id && stream_lane(stream, id, &device, &lane) == CUDA_SUCCESS)
    arena_note_stall(&device->pool.arena, lane);
}

void gate_leave(void) {}
