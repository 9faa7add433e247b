/* Executable graphs: lists of commands, replayed in order on one stream. An allocation node has its
 * address from the capture on, and its memory from the first upload or launch until a trim. */
#include "tests/support/sim/driver.h"

typedef struct CUgraphExec_st {
  Node handle;
  Steps steps;
  bool frees_on_launch;
} Executable;

static Node *executables;
static Node *allocation_nodes; /* their addresses, which are never recycled */

CUresult graph_validate(const Command *command) {
  if ((command->kind != COPY && command->kind != FILL) ||
      tree_containing(allocation_nodes, command->work.address) ||
      tree_containing(allocation_nodes, command->source))
    return CUDA_SUCCESS;
  return check_ranges(command);
}

CUresult graph_capture_allocation(Stream *stream, uint64_t size, CUdeviceptr *address) {
  uint64_t start = size <= config.card_bytes ? addresses_take(round_up(size, PAGE), PAGE) : 0;
  if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
  Node *node = NEW(Node);
  *node = (Node){.start = start, .size = size};
  tree_insert(&allocation_nodes, node);
  capture_record(stream,
                 &(Command){.kind = GRAPH_ALLOCATE, .work = {.address = start, .bytes = size}});
  *address = start;
  return CUDA_SUCCESS;
}

CUresult graph_capture_free(Stream *stream, CUdeviceptr address) {
  const Node *node = tree_at(allocation_nodes, address);
  REQUIRE(node);
  capture_record(stream,
                 &(Command){.kind = FREE, .work = {.address = address, .bytes = node->size}});
  return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  Steps steps;
  REQUIRE(executable);
  TRY(graph_steps(graph, &steps));
  Executable *copy = NEW(Executable);
  copy->steps = steps;
  copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  register_handle(&executables, &copy->handle);
  *executable = copy;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *culprit,
                                       char *log, size_t log_size) {
  ENTER(cuGraphInstantiate);
  if (culprit) *culprit = NULL;
  if (log && log_size) *log = '\0';
  return instantiate(executable, graph, 0);
}

SIM_API CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *culprit,
                                    char *log, size_t log_size) {
  return cuGraphInstantiate_v2(executable, graph, culprit, log, log_size);
}

SIM_API CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                             unsigned long long flags) {
  ENTER(cuGraphInstantiateWithFlags);
  return instantiate(executable, graph, flags);
}

SIM_API CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                              CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
  ENTER(cuGraphInstantiateWithParams);
  REQUIRE(parameters);
  CUresult result = instantiate(executable, graph, parameters->flags);
  parameters->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return result;
}

SIM_API CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER(cuGraphExecDestroy);
  Executable *graph = tree_at(executables, (uintptr_t)executable);
  REQUIRE(graph);
  tree_remove(&executables, &graph->handle);
  free(graph->steps.items);
  free(graph);
  return CUDA_SUCCESS;
}

/* Replaces the steps of a node, or of all if that is null, and frees the new ones. */
static CUresult change(CUgraphExec executable, CUgraphNode node, Steps given) {
  Steps *steps = tree_at(executables, (uintptr_t)executable) ? &executable->steps : &(Steps){0};
  size_t first = 0, count = 0;
  for (size_t i = steps->count; i--;) {
    if (node && steps->items[i].node != node && steps->items[i].outermost != node) continue;
    first = i;
    count++;
  }
  bool matches = count && count == given.count;
  for (size_t i = 0; matches && i < count; i++)
    matches = steps->items[first + i].command.kind == given.items[i].command.kind;
  for (size_t i = 0; matches && i < count; i++)
    steps->items[first + i].command = given.items[i].command;
  free(given.items);
  if (matches) return CUDA_SUCCESS;
  return node ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

SIM_API CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                                      CUgraphExecUpdateResultInfo *outcome) {
  ENTER(cuGraphExecUpdate);
  Steps steps;
  REQUIRE(outcome);
  TRY(graph_steps(graph, &steps));
  return change(executable, NULL, steps);
}

SIM_API CUresult change_node(CUgraphExec executable, CUgraphNode node,
                             struct node_parameters *given) {
  ENTER(cuGraphExecNodeSetParams);
  REQUIRE(node && given);
  Steps steps = {.count = 1};
  if (given->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    TRY(graph_steps(given->child, &steps));
  } else {
    Command command;
    TRY(node_command(given, &command));
    steps.items = NEW(Step);
    steps.items->command = command;
  }
  return change(executable, node, steps);
}

SIM_API CUresult change_kernel_node(CUgraphExec executable, CUgraphNode node,
                                    const struct kernel_node *kernel) {
  REQUIRE(kernel);
  return change_node(
      executable, node,
      &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel = *kernel});
}

SIM_API CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                const CUDA_MEMCPY3D *copy, CUcontext context) {
  REQUIRE(copy && context);
  return change_node(
      executable, node,
      &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy.shape = *copy});
}

SIM_API CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                const CUDA_MEMSET_NODE_PARAMS *fill,
                                                CUcontext context) {
  REQUIRE(fill && context);
  return change_node(executable, node,
                     &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = *fill});
}

SIM_API CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                    CUgraph child) {
  return change_node(executable, node,
                     &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child});
}

/* Takes all the memory that a launch needs, so that a launch which fails has queued nothing. */
static CUresult prepare(const Executable *graph, const Stream *stream) {
  REQUIRE(graph);
  if (stream->capture)
    return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Device *device = &devices[stream->context->device];
  uint64_t used = device->graph_used;
  uint64_t peak = larger(used, device->graph_held);
  for (size_t i = 0; i < graph->steps.count; i++) {
    const Command *command = &graph->steps.items[i].command;
    uint64_t bytes = round_up(command->work.bytes, PAGE);
    TRY(context_grow_stack(stream->context, command->work.stack_bytes));
    if (command->kind == GRAPH_ALLOCATE && !tree_at(regions, command->work.address)) used += bytes;
    if (command->kind == FREE) used -= smaller(used, bytes);
    peak = larger(peak, used);
  }
  TRY(card_charge(stream->context->device, peak - device->graph_held));
  device->graph_held = peak;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  ENTER(cuGraphUpload);
  TRY(stream_usable(stream, &stream));
  return prepare(tree_at(executables, (uintptr_t)executable), stream);
}

static CUresult replay(Stream *stream, const Command *command) {
  if (command->kind != FREE && command->kind != GRAPH_ALLOCATE) return submit(stream, command);
  Region *region = tree_at(regions, command->work.address);
  if (command->kind == FREE) {
    REQUIRE(region);
    block_free_on(stream, region);
  } else if (!region) {
    region_new(GRAPH_OWNED, command->work.address, command->work.bytes, stream->context->device,
               memory_new());
    devices[stream->context->device].graph_used += round_up(command->work.bytes, PAGE);
    objects.pool_blocks++;
  }
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER(cuGraphLaunch);
  TRY(stream_usable(stream, &stream));
  const Executable *graph = tree_at(executables, (uintptr_t)executable);
  REQUIRE(graph);
  for (size_t i = 0; i < graph->steps.count && !graph->frees_on_launch; i++)
    REQUIRE(graph->steps.items[i].command.kind != GRAPH_ALLOCATE ||
            !tree_at(regions, graph->steps.items[i].command.work.address));
  TRY(prepare(graph, stream));
  for (size_t i = 0; i < graph->steps.count; i++)
    TRY(replay(stream, &graph->steps.items[i].command));
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
  ENTER(cuDeviceGraphMemTrim);
  TRY(check_device(ordinal));
  Device *device = &devices[ordinal];
  if (device->graph_frees_pending) return CUDA_SUCCESS;
  card_refund(ordinal, device->graph_held - device->graph_used);
  device->graph_held = device->graph_used;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                              void *value) {
  ENTER(cuDeviceGetGraphMemAttribute);
  TRY(check_device(device));
  REQUIRE(value);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT)
    *(cuuint64_t *)value = devices[device].graph_used;
  else if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)
    *(cuuint64_t *)value = devices[device].graph_held;
  else
    return CUDA_ERROR_NOT_SUPPORTED;
  return CUDA_SUCCESS;
}

/* Two entry points of a later release: a new version of a known function, and a new function. */
SIM_API CUresult cuGraphUpload_v2(void);
SIM_API CUresult cuGraphUpload_v2(void) { return CUDA_ERROR_NOT_SUPPORTED; }
SIM_API CUresult cuSimLaunchLater(void);
SIM_API CUresult cuSimLaunchLater(void) { return CUDA_ERROR_NOT_PERMITTED; }
