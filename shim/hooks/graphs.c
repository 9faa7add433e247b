/* The hooks that make or change an executable graph, and keep its record up to date. The driver
 * validates the addresses of copy and memset nodes in these calls, so their pages must be
 * mapped. */
#include "shim/cuda/paging/graphs.h"

#include "shim/cuda/paging/operands.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

static struct graph_record *prepare(struct work_call *call, CUgraph graph, uint64_t flags) {
  if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
    call->usage.blind_spot = "a graph can be launched from the device";
  return graphs_prepare(&call->usage, graph);
}

static struct usage read_node(struct work_call *call, const struct typed_operand *operands) {
  struct usage usage = {0};
  operands_read(&usage, operands);
  usage_add_spans(&call->usage, &usage);
  return usage;
}

static void change_node(const struct typed_operand *operands, struct usage *usage,
                        CUresult result) {
  const struct node_parameters *node = operands_find(operands, OPERAND_ANY_NODE);
  if (result == CUDA_SUCCESS)
    graphs_change(
        operands_find(operands, OPERAND_EXECUTABLE), operands_find(operands, OPERAND_NODE), usage,
        node ? node->type == CU_GRAPH_NODE_TYPE_GRAPH : operands_have(operands, OPERAND_GRAPH));
  else
    usage_release(usage);
}

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define INSTANTIATE(symbol, declared, passed, flags)                                               \
  DEFINE_FOLLOWED_AND_RESCUED(symbol, GATE_RESOLVES, WORK_QUERY, NULL, declared, passed,           \
                              struct graph_record *record = prepare(&call, graph, flags),          \
                              graphs_commit(result == CUDA_SUCCESS ? *made : NULL, record))

#define QUERY(symbol, parameters, before, after)                                                   \
  DEFINE_FOLLOWED(hook_##symbol, symbol, GATE_RESOLVES, WORK_QUERY, NULL, (NAMED(parameters)),     \
                  (NAMES(parameters)), before, after)
// NOLINTEND(bugprone-macro-parentheses)

#define FIND(parameters, type) operands_find(OPERANDS(parameters), type)

#define AS_UPDATE(symbol, parameters)                                                              \
  QUERY(                                                                                           \
      symbol, parameters,                                                                          \
      struct graph_record *record = prepare(&call, FIND(parameters, OPERAND_GRAPH), 0),            \
      graphs_commit(result == CUDA_SUCCESS ? FIND(parameters, OPERAND_EXECUTABLE) : NULL, record))
#define AS_EDIT(symbol, parameters)                                                                \
  QUERY(symbol, parameters, struct usage usage = read_node(&call, OPERANDS(parameters)),           \
        change_node(OPERANDS(parameters), &usage, result))
/* The new node comes back through the first parameter, and its description is the last. */
#define AS_ADD_NODE(symbol, parameters)                                                            \
  QUERY(symbol, parameters, operands_read_query(&call.usage, OPERANDS(parameters)),                \
        if (result == CUDA_SUCCESS)                                                                \
            graphs_note_node(*(CUgraphNode *)FIND(parameters, OPERAND_NEW_NODE), a1))

#define WITH_LOG (CUgraphExec * made, CUgraph graph, void *culprit, char *log, size_t log_bytes)
#define WITH_SETTINGS (CUgraphExec * made, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS * settings)

// clang-format off
INSTANTIATE(cuGraphInstantiate, WITH_LOG, (made, graph, culprit, log, log_bytes), 0)
INSTANTIATE(cuGraphInstantiate_v2, WITH_LOG, (made, graph, culprit, log, log_bytes), 0)
INSTANTIATE(cuGraphInstantiateWithFlags, (CUgraphExec *made, CUgraph graph, unsigned long long flags), (made, graph, flags), flags)
INSTANTIATE(cuGraphInstantiateWithParams, WITH_SETTINGS, (made, graph, settings), settings ? settings->flags : 0)
INSTANTIATE(cuGraphInstantiateWithParams_ptsz, WITH_SETTINGS, (made, graph, settings), settings ? settings->flags : 0)
// clang-format on

GRAPH_UPDATE_HOOKS(AS_UPDATE)
GRAPH_EDIT_HOOKS(AS_EDIT)
ADD_NODE_HOOKS(AS_ADD_NODE)

CUresult hook_cuGraphExecDestroy(CUgraphExec executable) {
  if (work_is_followed() && shim_is_active()) graphs_forget(executable);
  return driver()->cuGraphExecDestroy(executable);
}
