/* A preload that goes behind gpushim, and defines every function whose hook only passes the gate or
 * climbs the ladder. A case can take the driver's place for one of them. */
#pragma once

#include "shim/driver/entry_points.h"
#include "shim/driver/parameters.h"

#include <stdlib.h>

// clang-format off
#define EVENT_HOOKS(ROW) \
  TWINS(ROW, cuEventRecord, (CUevent, CUstream)) \
  TWINS(ROW, cuEventRecordWithFlags, (CUevent, CUstream, unsigned)) \
  TWINS(ROW, cuStreamWaitEvent, (CUstream, CUevent, unsigned))
#define GRAPH_CHANGE_HOOKS(ROW) GRAPH_UPDATE_HOOKS(ROW) GRAPH_EDIT_HOOKS(ROW) ADD_NODE_HOOKS(ROW)
/* Those that read no argument until pages can move. */
#define SPIED_HOOKS(ROW) GENERATED_HOOKS(ROW) EVENT_HOOKS(ROW) GRAPH_CHANGE_HOOKS(ROW) INSTANTIATE_HOOKS(ROW) VARIABLE_HOOKS(ROW) PINNING_HOOKS(ROW)
// clang-format on

/* The bytes of a call's arguments, and zeros after each. */
struct arguments {
  _Alignas(max_align_t) unsigned char bytes[16][sizeof(CUipcMemHandle)];
};

/* `name` is one of those in parameters.h. */
static inline size_t place_of(const char *name) { return strtoul(name + 1, NULL, 10) - 1; }

/* This thread's calls of `symbol` with these arguments go to `answer`, and others to the driver. */
typedef CUresult spy_answer(void);
void spy_on(const char *symbol, const struct arguments *arguments, spy_answer *answer);
