/* The hooks for the program's events. An event orders one stream behind another, and so behind that
 * stream's frees. A wait for an event is also how a stream joins a capture, after which a fence
 * would land in the graph, so the stream is sealed before each wait. */
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"

static bool any_arena_is_used(void) {
  struct device *device = devices();
  while (device && !pool_uses_arena(device->pool)) device = device->next;
  return device;
}

static bool enter(CUstream stream) {
  if (!shim_is_active()) return false;
  gate_enter(GATE_QUEUES, stream);
  return true;
}

static bool enter_wait(CUstream stream) {
  work_seal(stream, false);
  return enter(stream);
}

static CUresult leave(CUstream stream, CUevent event, void (*note)(struct lane *, const void *),
                      CUresult result) {
  uint64_t id = result == CUDA_SUCCESS && any_arena_is_used() ? stream_identify(stream) : 0;
  struct device *device = NULL;
  struct lane *lane = NULL;
  if (id && stream_lane(stream, id, &device, &lane) == CUDA_SUCCESS) note(lane, event);
  gate_leave();
  return work_note_result(result);
}

/* The handle will be reused, and a wait for a new event before its first record orders nothing. */
static void forget(CUevent event) {
  for (struct device *device = shim_is_active() ? devices() : NULL; device; device = device->next)
    if (pool_uses_arena(device->pool)) pool_forget_event(device->pool, event);
}

CUresult hook_cuEventDestroy(CUevent event) {
  forget(event);
  return driver()->cuEventDestroy(event);
}

CUresult hook_cuEventDestroy_v2(CUevent event) {
  forget(event);
  return driver()->cuEventDestroy_v2(event);
}

CUresult hook_cuEventRecord(CUevent event, CUstream stream) {
  if (!enter(or_legacy(stream))) return driver()->cuEventRecord(event, stream);
  return leave(or_legacy(stream), event, lane_note_record,
               driver_table.cuEventRecord(event, stream));
}

CUresult hook_cuEventRecord_ptsz(CUevent event, CUstream stream) {
  if (!enter(or_per_thread(stream))) return driver()->cuEventRecord_ptsz(event, stream);
  return leave(or_per_thread(stream), event, lane_note_record,
               driver_table.cuEventRecord_ptsz(event, stream));
}

CUresult hook_cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  if (!enter(or_legacy(stream))) return driver()->cuEventRecordWithFlags(event, stream, flags);
  return leave(or_legacy(stream), event, lane_note_record,
               driver_table.cuEventRecordWithFlags(event, stream, flags));
}

CUresult hook_cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags) {
  if (!enter(or_per_thread(stream)))
    return driver()->cuEventRecordWithFlags_ptsz(event, stream, flags);
  return leave(or_per_thread(stream), event, lane_note_record,
               driver_table.cuEventRecordWithFlags_ptsz(event, stream, flags));
}

CUresult hook_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  if (!enter_wait(or_legacy(stream))) return driver()->cuStreamWaitEvent(stream, event, flags);
  return leave(or_legacy(stream), event, lane_note_wait,
               driver_table.cuStreamWaitEvent(stream, event, flags));
}

CUresult hook_cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  if (!enter_wait(or_per_thread(stream)))
    return driver()->cuStreamWaitEvent_ptsz(stream, event, flags);
  return leave(or_per_thread(stream), event, lane_note_wait,
               driver_table.cuStreamWaitEvent_ptsz(stream, event, flags));
}
