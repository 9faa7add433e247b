/* Events that order one stream behind another. A wait is also how a stream joins a capture, where
 * a later fence would land in the graph. */
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"

CUresult hook_cuEventRecord(CUevent event, CUstream stream) {
  RETURN_THROUGH_GATE(cuEventRecord, GATE_QUEUES, or_legacy(stream), event, stream);
}

CUresult hook_cuEventRecord_ptsz(CUevent event, CUstream stream) {
  RETURN_THROUGH_GATE(cuEventRecord_ptsz, GATE_QUEUES, or_per_thread(stream), event, stream);
}

CUresult hook_cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  RETURN_THROUGH_GATE(cuEventRecordWithFlags, GATE_QUEUES, or_legacy(stream), event, stream, flags);
}

CUresult hook_cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags) {
  RETURN_THROUGH_GATE(cuEventRecordWithFlags_ptsz, GATE_QUEUES, or_per_thread(stream), event,
                      stream, flags);
}

CUresult hook_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  RETURN_THROUGH_GATE(cuStreamWaitEvent, GATE_QUEUES, or_legacy(stream), stream, event, flags);
}

CUresult hook_cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  RETURN_THROUGH_GATE(cuStreamWaitEvent_ptsz, GATE_QUEUES, or_per_thread(stream), stream, event,
                      flags);
}
