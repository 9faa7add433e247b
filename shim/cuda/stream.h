/* From a stream's handle to its lane. Streams are told apart by id, because a destroyed stream's
 * handle is used again while its work still runs. */
#pragma once

#include "shim/cuda/device.h"

/* Stands for the legacy stream of a green context, which only its own thread can name. */
#define STREAM_OF_CALLER ((CUstream)3)

static inline CUstream stream_of_queue(struct queue queue) {
  return queue.stream == STREAM_OF_CALLER ? CU_STREAM_LEGACY : queue.stream;
}

/* These replace a null stream with the default stream that it means, so that a hook and its _ptsz
 * twin can share their body. Inside the library a stream is never null. */
static inline CUstream or_legacy(CUstream stream) { return stream ? stream : CU_STREAM_LEGACY; }
static inline CUstream or_per_thread(CUstream stream) {
  return stream ? stream : CU_STREAM_PER_THREAD;
}

static inline bool is_default_stream(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

enum { KNOWN_STREAMS = 8 };

/* An entry of the thread's cache of lanes, which is indexed by id % KNOWN_STREAMS. */
struct known_stream {
  uint64_t id;           /* 0 if unused. The entry is stale once lane_id(lane) differs */
  struct device *device; /* whose arena has the lane */
  struct lane *lane;
  bool is_own; /* `device` is the stream's own device */
};

extern _Thread_local struct known_stream known_streams[KNOWN_STREAMS]
    __attribute__((tls_model("initial-exec")));

/* Tells this thread from every other running one. */
static inline const void *this_thread(void) { return known_streams; }

/* The stream's id plus one. 0 if the stream is capturing or the driver has an error for it; the
 * caller then leaves its call to the driver. The test for a capture must come first, since
 * cuStreamGetId on a capturing stream invalidates the capture. */
static inline uint64_t stream_identify(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  unsigned long long id = 0;
  bool usable = driver_table.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                status == CU_STREAM_CAPTURE_STATUS_NONE &&
                driver_table.cuStreamGetId(stream, &id) == CUDA_SUCCESS;
  return usable ? id + 1 : 0;
}

/* Gives the queue of a stream that is not capturing. Sets `*is_eager` if no other thread can safely
 * record an event on the stream, so that each free must be sealed at once. */
CUresult stream_describe(CUstream stream, struct queue *queue, bool *is_eager);

/* The slow path of stream_lane. */
CUresult stream_open_lane(CUstream stream, uint64_t id, struct device **device, struct lane **lane);

/* Finds or opens the stream's lane in the arena of `*device`. A null `*device` is first set to the
 * stream's own device. `id` is from stream_identify. */
static inline CUresult stream_lane(CUstream stream, uint64_t id, struct device **device,
                                   struct lane **lane) {
  const struct known_stream *known = &known_streams[id % KNOWN_STREAMS];
  if (known->id != id || lane_id(known->lane) != id ||
      (*device ? *device != known->device : !known->is_own))
    return stream_open_lane(stream, id, device, lane);
  *device = known->device;
  *lane = known->lane;
  return CUDA_SUCCESS;
}

/* The device of a stream that may be capturing; null if the driver will not say. */
struct device *stream_device(CUstream stream);

/* Call before the stream is destroyed. After a failure it must not be destroyed, since its frees
 * have no fence yet. */
CUresult stream_close_lanes(CUstream stream);
