/* Graphs: lists of commands, replayed in order on one stream. An allocation node has its address
 * from the capture on, and its memory from the first upload or launch until a trim. */
#include "tests/support/sim/driver.h"

/* An executable graph is a copy, in a registry of its own. */
typedef struct CUgraph_st {
  Node handle;
  Command *commands;
  size_t count;
  bool frees_on_launch;
} Graph;

static Node *graphs, *executables;
static Node *allocation_nodes; /* their addresses, which are never recycled */

CUgraph graph_new(void) {
  Graph *graph = NEW(Graph);
  register_handle(&graphs, &graph->handle);
  return graph;
}

bool graph_exists(CUgraph graph) { return tree_at(graphs, (uintptr_t)graph) != NULL; }

static void discard(Node **registry, Graph *graph) {
  tree_remove(registry, &graph->handle);
  free(graph->commands);
  free(graph);
}

void graph_destroy(CUgraph graph) { discard(&graphs, graph); }

void graph_append(CUgraph graph, const Command *command) {
  if (!graph_exists(graph)) die("a graph was destroyed during its capture");
  graph->commands = resize(graph->commands, graph->count + 1, sizeof(Command));
  graph->commands[graph->count++] = *command;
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

SIM_API CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  ENTER(cuGraphCreate);
  REQUIRE(graph && flags == 0);
  *graph = graph_new();
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphDestroy(CUgraph graph) {
  ENTER(cuGraphDestroy);
  REQUIRE(graph_exists(graph));
  graph_destroy(graph);
  return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  REQUIRE(executable && graph_exists(graph));
  Graph *copy = NEW(Graph);
  copy->commands = allocate(graph->count, sizeof(Command));
  for (; copy->count < graph->count; copy->count++)
    copy->commands[copy->count] = graph->commands[copy->count];
  copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  register_handle(&executables, &copy->handle);
  *executable = (CUgraphExec)copy;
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
  Graph *graph = tree_at(executables, (uintptr_t)executable);
  REQUIRE(graph);
  discard(&executables, graph);
  return CUDA_SUCCESS;
}

/* Takes all the memory that a launch needs, so that a launch which fails has queued nothing. */
static CUresult prepare(const Graph *graph, const Stream *stream) {
  REQUIRE(graph);
  if (stream->capture)
    return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Device *device = &devices[stream->context->device];
  uint64_t used = device->graph_used;
  uint64_t peak = larger(used, device->graph_held);
  for (size_t i = 0; i < graph->count; i++) {
    const Command *command = &graph->commands[i];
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
  const Graph *graph = tree_at(executables, (uintptr_t)executable);
  REQUIRE(graph);
  for (size_t i = 0; i < graph->count && !graph->frees_on_launch; i++)
    REQUIRE(graph->commands[i].kind != GRAPH_ALLOCATE ||
            !tree_at(regions, graph->commands[i].work.address));
  TRY(prepare(graph, stream));
  for (size_t i = 0; i < graph->count; i++) TRY(replay(stream, &graph->commands[i]));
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
