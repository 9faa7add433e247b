/* The hooks that decide nothing, made from the lists of entry_points.h. Each passes the gate, or
 * climbs the ladder, or both: every attempt then passes the gate, and the ladder runs outside it.
 */
#include "shim/driver/parameters.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

static inline CUstream stream_of(CUstream given, const CUlaunchConfig *config) {
  return config ? config->hStream : given;
}

static inline CUstream first_stream(const CUstream *streams, size_t count) {
  while (--count && !*streams) streams++;
  return *streams;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
// clang-format off
#define AS_STREAM(type, name) \
  stream_of(_Generic(name, CUstream: name, default: NULL), \
            _Generic(name, const CUlaunchConfig *: name, default: NULL))
// clang-format on

/* The one among the arguments, or in the launch's configuration, or else the null stream. */
#define STREAMS(symbol, parameters)                                                                \
  ((CUstream[]){EACH_PARAMETER(AS_STREAM, parameters), NULL_STREAM_OF(symbol)})
#define STREAM(symbol, parameters)                                                                 \
  first_stream(STREAMS(symbol, parameters), sizeof STREAMS(symbol, parameters) / sizeof(CUstream))

#define GATED(kind, symbol, parameters)                                                            \
  DEFINE_GATED(hook_##symbol, symbol, kind, STREAM(symbol, parameters), (NAMED(parameters)),       \
               (NAMES(parameters)))

#define GATED_AND_RESCUED(kind, symbol, parameters)                                                \
  DEFINE_GATED_AND_RESCUED(hook_##symbol, symbol, kind, STREAM(symbol, parameters),                \
                           (NAMED(parameters)), (NAMES(parameters)))

#define RESCUED(where, symbol, parameters)                                                         \
  CUresult hook_##symbol(NAMED(parameters)) {                                                      \
    RETURN_WITH_RESCUE(symbol, where, NAMES(parameters));                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define AS_LAUNCH(symbol, parameters) GATED_AND_RESCUED(GATE_QUEUES, symbol, parameters)
#define AS_QUEUE(symbol, parameters) GATED(GATE_QUEUES, symbol, parameters)
#define AS_STALL(symbol, parameters) GATED(GATE_STALLS, symbol, parameters)
#define AS_QUEUE_ALL(symbol, parameters) GATED(GATE_QUEUES_ALL, symbol, parameters)
#define AS_RESOLVE(symbol, parameters) GATED(GATE_RESOLVES, symbol, parameters)
#define AS_RESOLVE_RESCUE(symbol, parameters) GATED_AND_RESCUED(GATE_RESOLVES, symbol, parameters)
#define AS_RESCUE(symbol, parameters) RESCUED(IN_CONTEXT, symbol, parameters)
#define AS_DEVICE_RESCUE(symbol, parameters) RESCUED(ON_DEVICE(a1), symbol, parameters)
#define AS_HOST_RESCUE(symbol, parameters) RESCUED(FOR_HOST, symbol, parameters)

LAUNCH_HOOKS(AS_LAUNCH)
QUEUE_HOOKS(AS_QUEUE)
STALL_HOOKS(AS_STALL)
QUEUE_ALL_HOOKS(AS_QUEUE_ALL)
RESOLVE_HOOKS(AS_RESOLVE)
RESOLVE_RESCUE_HOOKS(AS_RESOLVE_RESCUE)
RESCUE_HOOKS(AS_RESCUE)
DEVICE_RESCUE_HOOKS(AS_DEVICE_RESCUE)
HOST_RESCUE_HOOKS(AS_HOST_RESCUE)
