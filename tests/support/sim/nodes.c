/* Graphs as they are built and read: lists of nodes, in an order that meets any dependencies.
 * Copies and memsets are linear, and a conditional node runs each of its bodies once. */
#include "tests/support/sim/driver.h"

enum { MAX_BODIES = 2 };

typedef struct CUgraphNode_st {
  Node handle;
  unsigned type;
  Command command;
  CUgraph bodies[MAX_BODIES]; /* of a child graph's node too */
  unsigned body_count;
  void *parameters[1];
  bool is_device_updatable;
} GraphNode;

typedef struct CUgraph_st {
  Node handle;
  GraphNode **nodes;
  size_t count;
} Graph;

static Node *graphs, *graph_nodes;

CUgraph graph_new(void) {
  Graph *graph = NEW(Graph);
  register_handle(&graphs, &graph->handle);
  return graph;
}

bool graph_exists(CUgraph graph) { return tree_at(graphs, (uintptr_t)graph) != NULL; }

// NOLINTBEGIN(misc-no-recursion): graphs nest
void graph_destroy(CUgraph graph) {
  for (size_t i = 0; i < graph->count; i++) {
    GraphNode *node = graph->nodes[i];
    for (unsigned body = 0; body < node->body_count; body++) graph_destroy(node->bodies[body]);
    tree_remove(&graph_nodes, &node->handle);
    free(node);
  }
  tree_remove(&graphs, &graph->handle);
  free((void *)graph->nodes);
  free(graph);
}

static GraphNode *append(Graph *graph, GraphNode model) {
  GraphNode *node = NEW(GraphNode);
  *node = model;
  node->handle = (Node){0};
  node->parameters[0] = &node->command.work;
  register_handle(&graph_nodes, &node->handle);
  graph->nodes = (GraphNode **)resize((void *)graph->nodes, graph->count + 1, sizeof(GraphNode *));
  return graph->nodes[graph->count++] = node;
}

static Graph *clone(const Graph *original) {
  Graph *graph = graph_new();
  for (size_t i = 0; i < original->count; i++) {
    GraphNode *node = append(graph, *original->nodes[i]);
    for (unsigned body = 0; body < node->body_count; body++)
      node->bodies[body] = clone(node->bodies[body]);
  }
  return graph;
}

static void flatten(const Graph *graph, CUgraphNode outermost, Steps *steps) {
  for (size_t i = 0; i < graph->count; i++) {
    GraphNode *node = graph->nodes[i];
    for (unsigned body = 0; body < node->body_count; body++)
      flatten(node->bodies[body], outermost ? outermost : node, steps);
    if (node->body_count) continue;
    steps->items = resize(steps->items, steps->count + 1, sizeof(Step));
    steps->items[steps->count++] = (Step){node->command, node, outermost ? outermost : node};
  }
}
// NOLINTEND(misc-no-recursion)

CUresult graph_steps(CUgraph graph, Steps *steps) {
  REQUIRE(graph_exists(graph));
  *steps = (Steps){0};
  flatten(graph, NULL, steps);
  CUresult result = CUDA_SUCCESS;
  for (size_t i = 0; i < steps->count && !result; i++)
    result = graph_validate(&steps->items[i].command);
  if (result) free(steps->items);
  return result;
}

void graph_append(CUgraph graph, const Command *command) {
  static const unsigned types[] = {[KERNEL] = CU_GRAPH_NODE_TYPE_KERNEL,
                                   [FILL] = CU_GRAPH_NODE_TYPE_MEMSET,
                                   [COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,
                                   [HOST_CALL] = CU_GRAPH_NODE_TYPE_HOST,
                                   [WAIT_VALUE] = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                                   [MARKER] = CU_GRAPH_NODE_TYPE_EMPTY,
                                   [FREE] = CU_GRAPH_NODE_TYPE_MEM_FREE,
                                   [GRAPH_ALLOCATE] = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
  if (!graph_exists(graph)) die("a graph was destroyed during its capture");
  append(graph, (GraphNode){.type = types[command->kind], .command = *command});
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

/* Building */

static CUdeviceptr end_of_copy(CUmemorytype type, const void *host, CUdeviceptr device) {
  return type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
}

CUresult node_command(const struct node_parameters *given, Command *command) {
  const CUDA_MEMCPY3D *copy = &given->copy.shape;
  const CUDA_MEMSET_NODE_PARAMS *fill = &given->fill;
  *command = (Command){.kind = MARKER};
  if (given->type == CU_GRAPH_NODE_TYPE_KERNEL) {
    const struct kernel_node *kernel = &given->kernel;
    CUfunction function = kernel->launch.function;
    return kernel_command(function ? function : (CUfunction)kernel->kernel,
                          kernel->launch.parameters, command);
  }
  if (given->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    if (copy->Height != 1 || copy->Depth != 1) die("only linear copies are simulated");
    *command = (Command){
        .kind = COPY,
        .work = {.address = end_of_copy(copy->dstMemoryType, copy->dstHost, copy->dstDevice),
                 .bytes = copy->WidthInBytes},
        .source = end_of_copy(copy->srcMemoryType, copy->srcHost, copy->srcDevice)};
  }
  if (given->type == CU_GRAPH_NODE_TYPE_MEMSET) {
    if (fill->height != 1 || fill->elementSize == 2) die("only linear memsets are simulated");
    *command = (Command){.kind = FILL,
                         .work = {.address = fill->dst, .bytes = fill->width * fill->elementSize},
                         .pattern = fill->value * (fill->elementSize == 1 ? 0x01010101U : 1)};
  }
  return graph_validate(command);
}

SIM_API CUresult add_node(CUgraphNode *added, CUgraph graph, const CUgraphNode *dependencies,
                          const void *edges, size_t count, struct node_parameters *given) {
  ENTER(cuGraphAddNode);
  REQUIRE(added && graph_exists(graph) && given && (dependencies || !count) && !edges);
  GraphNode model = {.type = given->type};
  TRY(node_command(given, &model.command));
  if (model.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    Steps steps;
    TRY(graph_steps(given->child, &steps));
    free(steps.items);
    model.bodies[model.body_count++] = clone(given->child);
  }
  if (model.type == NODE_CONDITIONAL) {
    REQUIRE(given->conditional.count && given->conditional.count <= MAX_BODIES);
    while (model.body_count < given->conditional.count)
      model.bodies[model.body_count++] = graph_new();
  }
  *added = append(graph, model);
  if (model.type == NODE_CONDITIONAL) given->conditional.bodies = (*added)->bodies;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphAddChildGraphNode(CUgraphNode *added, CUgraph graph,
                                          const CUgraphNode *dependencies, size_t count,
                                          CUgraph child) {
  return add_node(added, graph, dependencies, NULL, count,
                  &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child});
}

SIM_API CUresult cuGraphAddMemsetNode(CUgraphNode *added, CUgraph graph,
                                      const CUgraphNode *dependencies, size_t count,
                                      const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context) {
  REQUIRE(fill && context);
  return add_node(added, graph, dependencies, NULL, count,
                  &(struct node_parameters){.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = *fill});
}

/* Reading */

static bool is_node_of(CUgraphNode node, unsigned type) {
  return tree_at(graph_nodes, (uintptr_t)node) && node->type == type;
}

SIM_API CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                               const CUkernelNodeAttrValue *value) {
  ENTER(cuGraphKernelNodeSetAttribute);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_KERNEL) && value);
  if ((int)attribute == LAUNCH_DEVICE_UPDATABLE) node->is_device_updatable = value->cooperative;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                               CUkernelNodeAttrValue *value) {
  ENTER(cuGraphKernelNodeGetAttribute);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_KERNEL) && value);
  *value = (CUkernelNodeAttrValue){.cooperative = (int)attribute == LAUNCH_DEVICE_UPDATABLE &&
                                                  node->is_device_updatable};
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  ENTER(cuGraphGetNodes);
  REQUIRE(graph_exists(graph) && count);
  for (size_t i = 0; nodes && i < *count; i++) nodes[i] = i < graph->count ? graph->nodes[i] : NULL;
  *count = nodes ? smaller(*count, graph->count) : graph->count;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  ENTER(cuGraphNodeGetType);
  REQUIRE(tree_at(graph_nodes, (uintptr_t)node) && type);
  *type = (CUgraphNodeType)node->type;
  return CUDA_SUCCESS;
}

SIM_API CUresult get_kernel_node(CUgraphNode node, struct kernel_node *kernel) {
  ENTER(cuGraphKernelNodeGetParams);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_KERNEL) && kernel);
  *kernel = (struct kernel_node){
      .launch = {sim_function(), {1, 1, 1}, {1, 1, 1}, .parameters = node->parameters}};
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *copy) {
  ENTER(cuGraphMemcpyNodeGetParams);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_MEMCPY) && copy);
  *copy = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = node->command.source,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = node->command.work.address,
                          .WidthInBytes = node->command.work.bytes,
                          .Height = 1,
                          .Depth = 1};
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *fill) {
  ENTER(cuGraphMemsetNodeGetParams);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_MEMSET) && fill);
  const Command *command = &node->command;
  unsigned element = command->pattern == (command->pattern & 0xff) * 0x01010101U ? 1 : 4;
  *fill =
      (CUDA_MEMSET_NODE_PARAMS){.dst = command->work.address,
                                .value = element == 1 ? command->pattern & 0xff : command->pattern,
                                .elementSize = element,
                                .width = command->work.bytes / element,
                                .height = 1};
  return CUDA_SUCCESS;
}

/* The array lasts until the thread's next call. */
SIM_API CUresult cuGraphBatchMemOpNodeGetParams(CUgraphNode node,
                                                CUDA_BATCH_MEM_OP_NODE_PARAMS *batch) {
  static _Thread_local CUstreamBatchMemOpParams wait;
  ENTER(cuGraphBatchMemOpNodeGetParams);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) && batch);
  wait = (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                                  .address = node->command.work.address,
                                                  .value = node->command.pattern,
                                                  .flags = node->command.flags}};
  *batch = (CUDA_BATCH_MEM_OP_NODE_PARAMS){.count = 1, .paramArray = &wait};
  return CUDA_SUCCESS;
}

SIM_API CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
  ENTER(cuGraphChildGraphNodeGetGraph);
  REQUIRE(is_node_of(node, CU_GRAPH_NODE_TYPE_GRAPH) && graph);
  *graph = node->bodies[0];
  return CUDA_SUCCESS;
}
