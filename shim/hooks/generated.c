/* The hooks that decide nothing, made from the lists of entry_points.h. Each tells the pools what
 * its call uses and passes the gate, or climbs the ladder, or both. With both, the ladder is the
 * outer loop, and each attempt tells the pools and passes the gate anew. */
#include "shim/cuda/paging/operands.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/peer_copies.h"
#include "shim/rescue/rescue.h"

static inline CUstream first_stream(const CUstream *streams, size_t count) {
  while (--count && !*streams) streams++;
  return *streams;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
// clang-format off
#define AS_STREAM(type, name) _Generic(name, CUstream: name, default: NULL)
// clang-format on

/* The call's stream: the one among its arguments, or else the default stream that null means. */
#define STREAMS(symbol, parameters)                                                                \
  ((CUstream[]){EACH_PARAMETER(AS_STREAM, parameters), NULL_STREAM_OF(symbol)})
#define STREAM(symbol, parameters)                                                                 \
  first_stream(STREAMS(symbol, parameters), sizeof STREAMS(symbol, parameters) / sizeof(CUstream))

#define FOLLOWED(kind, work_kind, before, symbol, parameters)                                      \
  DEFINE_FOLLOWED(hook_##symbol, symbol, kind, work_kind, STREAM(symbol, parameters),              \
                  (NAMED(parameters)), (NAMES(parameters)), before, (void)0)

#define LAUNCHED(work_kind, before, symbol, parameters)                                            \
  DEFINE_FOLLOWED_AND_RESCUED(symbol, GATE_QUEUES, work_kind, STREAM(symbol, parameters),          \
                              (NAMED(parameters)), (NAMES(parameters)), before, (void)0)

#define RESCUED(where, symbol, parameters)                                                         \
  CUresult hook_##symbol(NAMED(parameters)) {                                                      \
    RETURN_WITH_RESCUE(symbol, where, NAMES(parameters));                                          \
  }

#define AS_POLL(symbol, parameters)                                                                \
  CUresult hook_##symbol(NAMED(parameters)) {                                                      \
    return work_note_result(driver()->symbol(NAMES(parameters)));                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define READ(how, parameters) how(&call.usage, OPERANDS(parameters))
#define QUEUED(how, symbol, parameters)                                                            \
  FOLLOWED(GATE_QUEUES, WORK_COPY, queued(&call, how, OPERANDS(parameters)), symbol, parameters)

static void queued(struct work_call *call,
                   void (*read)(struct usage *, const struct typed_operand *),
                   const struct typed_operand *operands) {
  read(&call->usage, operands);
  call->blocks = !operands_have(operands, OPERAND_STREAM);
}

/* As QUEUED, for a list that has copies between two device addresses: see peer_copies.h. */
#define COPIED(how, symbol, parameters)                                                            \
  FOLLOWED(GATE_QUEUES, WORK_COPY, CUresult copied = CUDA_SUCCESS;                                 \
           if (copy_as_peers(OPERANDS(parameters), call.stream, &copied)) return copied;           \
           queued(&call, how, OPERANDS(parameters)), symbol, parameters)

#define AS_GRAPH_LAUNCH(symbol, parameters)                                                        \
  LAUNCHED(WORK_GRAPH, (call.work.code = (uintptr_t)a2, READ(operands_read, parameters)), symbol,  \
           parameters)
#define AS_OLD_LAUNCH(symbol, parameters)                                                          \
  LAUNCHED(WORK_KERNEL, call.usage.blind_spot = #symbol " does not show a kernel's arguments",     \
           symbol, parameters)
#define AS_COPY(symbol, parameters) COPIED(operands_read_copy, symbol, parameters)
#define AS_FILL(symbol, parameters) QUEUED(operands_read_fill, symbol, parameters)
#define AS_STORE(symbol, parameters) QUEUED(operands_read_store, symbol, parameters)
#define AS_QUEUE(symbol, parameters) COPIED(operands_read, symbol, parameters)
#define AS_STALL(symbol, parameters)                                                               \
  FOLLOWED(GATE_STALLS, WORK_COPY,                                                                 \
           (work_seal(call.stream, false), READ(operands_read, parameters)), symbol, parameters)
#define AS_QUEUE_ALL(symbol, parameters)                                                           \
  DEFINE_GATED(hook_##symbol, symbol, GATE_QUEUES_ALL, NULL, (NAMED(parameters)),                  \
               (NAMES(parameters)))
#define AS_TEXTURE(symbol, parameters)                                                             \
  FOLLOWED(GATE_RESOLVES, WORK_QUERY, READ(operands_read_texture, parameters), symbol, parameters)
#define AS_RESOLVE(symbol, parameters)                                                             \
  FOLLOWED(GATE_RESOLVES, WORK_QUERY, READ(operands_read_query, parameters), symbol, parameters)
#define AS_RESCUE(symbol, parameters) RESCUED(IN_CONTEXT, symbol, parameters)
#define AS_DEVICE_RESCUE(symbol, parameters) RESCUED(ON_DEVICE(a1), symbol, parameters)

GRAPH_LAUNCH_HOOKS(AS_GRAPH_LAUNCH)
OLD_LAUNCH_HOOKS(AS_OLD_LAUNCH)
COPY_HOOKS(AS_COPY)
FILL_HOOKS(AS_FILL)
STORE_HOOKS(AS_STORE)
QUEUE_HOOKS(AS_QUEUE)
STALL_HOOKS(AS_STALL)
QUEUE_ALL_HOOKS(AS_QUEUE_ALL)
TEXTURE_HOOKS(AS_TEXTURE)
RESOLVE_HOOKS(AS_RESOLVE)
RESCUE_HOOKS(AS_RESCUE)
DEVICE_RESCUE_HOOKS(AS_DEVICE_RESCUE)
POLL_HOOKS(AS_POLL)
