/* Channels: the mover's streams. Any context can have them, but a device uses those of one context,
 * its home, until that context ends. pool/backend.h describes the channel_ functions. */
#pragma once

#include "shim/cuda/paging/inspector.h"

struct context;
struct device;

struct channels {
  _Atomic CUstream streams[CHANNELS]; /* null until made */
  struct inspector inspector;
};

/* Creates the streams and loads the kernels, if the device `fits`. For a new context, which is
 * current and which no other thread can find yet. */
void channels_prepare(struct context *context);

/* The device's home context. When there is none, the primary context is chosen, or else any. Null
 * if the device has no context. */
struct context *channels_home(const struct device *device);

int channel_open(void *device, enum channel channel, struct queue *queue);
int channel_copy(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes);
int channel_wait(struct queue channel);
struct inspection *channel_inspection(struct queue channel);
int channel_inspect(struct queue channel);
