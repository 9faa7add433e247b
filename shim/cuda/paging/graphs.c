#include "shim/cuda/paging/graphs.h"

#include "shim/base/scope.h"
#include "shim/cuda/paging/arguments.h"
#include "shim/cuda/paging/copies.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define UNREADABLE "a graph has a node that gpushim cannot read"

/* The first field of each of these three structs is its key in a tsearch tree. A part is what one
 * node uses. */
struct part {
  CUgraphNode node;
  CUgraphNode outermost; /* the top-level node that contains `node`, or `node` itself */
  struct usage usage;
  struct part *next;
};

struct graph_record {
  CUgraphExec executable;
  void *tree; /* of the parts */
  struct part *parts;
  struct usage merged;
  bool is_merged, lacks_parts;
};

/* The driver's array lasts as long as the node. A node that gets the handle later replaces this. */
struct conditional {
  CUgraphNode node;
  const CUgraph *bodies;
  unsigned count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *records, *conditionals;

static int order(const void *one, const void *other) {
  uintptr_t a = 0, b = 0;
  memcpy(&a, one, sizeof a);
  memcpy(&b, other, sizeof b);
  return (a > b) - (a < b);
}

static void *find(void *const *tree, const void *key) {
  void *const *place = tfind((const void *)&key, tree, order);
  return place ? *place : NULL;
}

/* A new entry is all zero but for its key. Null if the host has no memory. */
static void *find_or_add(void **tree, const void *key, size_t bytes) {
  void *entry = find(tree, key);
  if (entry || !(entry = calloc(1, bytes))) return entry;
  memcpy(entry, (const void *)&key, sizeof key);
  if (tsearch(entry, tree, order)) return entry;
  free(entry);
  return NULL;
}

/* Takes the usage. */
static void set_part(struct graph_record *record, CUgraphNode node, CUgraphNode outermost,
                     struct usage *usage) {
  struct part *part = find_or_add(&record->tree, node, sizeof *part);
  record->is_merged = false;
  if (!part || usage->failure != CUDA_SUCCESS) record->lacks_parts = true;
  if (part && !part->outermost) {
    part->outermost = outermost;
    part->next = record->parts;
    record->parts = part;
  }
  usage_release(part ? &part->usage : usage);
  if (part) part->usage = *usage;
}

static void discard(struct graph_record *record) {
  if (!record) return;
  for (struct part *part = record->parts; part; part = part->next) usage_release(&part->usage);
  tdestroy(record->tree, free);
  usage_release(&record->merged);
  free(record);
}

/* Reading. With a record, each node becomes a part of it, and `usage` gets only the spans. */

struct reader {
  struct usage *usage;
  struct graph_record *record;
};

static void read_graph(struct reader reader, CUgraph graph, CUgraphNode outermost);

void graphs_read_old_kernel(struct usage *usage, const struct kernel_node_v1 *kernel) {
  if (kernel)
    arguments_read(usage, kernel->function, kernel->shared_bytes, kernel->parameters,
                   kernel->extra);
}

void graphs_read_kernel(struct usage *usage, const struct kernel_node *kernel) {
  if (!kernel) return;
  struct kernel_node_v1 launch = kernel->launch;
  if (!launch.function) launch.function = (CUfunction)kernel->kernel;
  if (!launch.function) usage->blind_spot = UNREADABLE;
  graphs_read_old_kernel(usage, &launch);
}

/* Adds what the node uses itself, without the graphs inside it. */
static void read_own(struct usage *usage, const struct node_parameters *node) {
  switch (node->type) {
  case CU_GRAPH_NODE_TYPE_KERNEL:
    graphs_read_kernel(usage, &node->kernel);
    break;
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    copies_read_3d(usage, &node->copy.shape);
    break;
  case CU_GRAPH_NODE_TYPE_MEMSET:
    copies_read_fill(usage, &node->fill);
    break;
  case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
    copies_read_operation_node(usage, &node->operations);
    break;
  case NODE_COPY_BATCH:
    copies_read_batch(usage, node->batch.to, node->batch.from, node->batch.bytes,
                      node->batch.count);
    break;
  case NODE_FABRIC_BATCH:
    copies_read_fabric(usage, node->fabric.copies, node->fabric.count);
    break;
  default:
    if (node->type > NODE_CONDITIONAL) usage->blind_spot = UNREADABLE;
  }
}

void graphs_read_node(struct usage *usage, const struct node_parameters *parameters) {
  if (!parameters) return;
  read_own(usage, parameters);
  if (parameters->type == CU_GRAPH_NODE_TYPE_GRAPH) graphs_read(usage, parameters->child);
}

void graphs_note_node(CUgraphNode node, const struct node_parameters *parameters) {
  if (parameters->type != NODE_CONDITIONAL) return;
  SCOPED_LOCK(&lock);
  struct conditional *conditional = find_or_add(&conditionals, node, sizeof *conditional);
  if (conditional)
    *conditional =
        (struct conditional){node, parameters->conditional.bodies, parameters->conditional.count};
}

static CUresult ask_for_bodies(CUgraphNode node, struct node_parameters *parameters) {
  SCOPED_LOCK(&lock);
  const struct conditional *conditional = find(&conditionals, node);
  if (!conditional || !conditional->bodies) return CUDA_ERROR_NOT_FOUND;
  parameters->conditional.bodies = conditional->bodies;
  parameters->conditional.count = conditional->count;
  return CUDA_SUCCESS;
}

/* Only recent drivers have cuGraphNodeGetParams, so it is used only for recent types of node. */
static CUresult describe(CUgraphNode node, struct node_parameters *parameters) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  CUresult result = driver_table.cuGraphNodeGetType(node, &type);
  memset(parameters, 0, sizeof *parameters);
  parameters->type = type;
  switch (parameters->type) {
  case CU_GRAPH_NODE_TYPE_KERNEL:
    return driver_table.cuGraphKernelNodeGetParams_v2(node, &parameters->kernel);
  case CU_GRAPH_NODE_TYPE_MEMCPY:
    return driver_table.cuGraphMemcpyNodeGetParams(node, &parameters->copy.shape);
  case CU_GRAPH_NODE_TYPE_MEMSET:
    return driver_table.cuGraphMemsetNodeGetParams(node, &parameters->fill);
  case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
    return driver_table.cuGraphBatchMemOpNodeGetParams(node, &parameters->operations);
  case CU_GRAPH_NODE_TYPE_GRAPH:
    return driver_table.cuGraphChildGraphNodeGetGraph(node, &parameters->child);
  case NODE_CONDITIONAL:
    return ask_for_bodies(node, parameters);
  case NODE_COPY_BATCH:
  case NODE_FABRIC_BATCH:
    return driver_table.cuGraphNodeGetParams(node, parameters);
  default:
    return result;
  }
}

static bool is_updated_on_device(CUgraphNode node) {
  int value[sizeof(CUlaunchAttributeValue) / sizeof(int)] __attribute__((aligned(8))) = {0};
  return driver_table.cuGraphKernelNodeGetAttribute(node, LAUNCH_DEVICE_UPDATABLE, value) ==
             CUDA_SUCCESS &&
         value[0];
}

/* Takes the usage. */
static void keep(struct reader reader, CUgraphNode node, CUgraphNode outermost, struct usage *own) {
  if (reader.record) {
    usage_add_spans(reader.usage, own);
    set_part(reader.record, node, outermost, own);
  } else {
    usage_add_all(reader.usage, own);
    usage_release(own);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the program nests its graphs
static void read_node(struct reader reader, CUgraphNode node, CUgraphNode outermost) {
  struct node_parameters parameters;
  struct usage own = {0};
  if (describe(node, &parameters) != CUDA_SUCCESS) {
    own.blind_spot = UNREADABLE;
  } else {
    read_own(&own, &parameters);
    if (parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
      read_graph(reader, parameters.child, outermost);
    for (unsigned i = 0; parameters.type == NODE_CONDITIONAL && i < parameters.conditional.count;
         i++)
      read_graph(reader, parameters.conditional.bodies[i], outermost);
    /* This belongs to the node for good, so no later change of its part may drop it. */
    if (parameters.type == CU_GRAPH_NODE_TYPE_KERNEL && is_updated_on_device(node))
      reader.usage->blind_spot = "a graph's node can be updated from the device";
  }
  keep(reader, node, outermost, &own);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static void read_graph(struct reader reader, CUgraph graph, CUgraphNode outermost) {
  size_t count = 0;
  CUresult result =
      graph ? driver_table.cuGraphGetNodes(graph, NULL, &count) : CUDA_ERROR_INVALID_VALUE;
  CUgraphNode *nodes = result == CUDA_SUCCESS && count ? calloc(count, sizeof(CUgraphNode)) : NULL;
  if (nodes) result = driver_table.cuGraphGetNodes(graph, nodes, &count);
  if (result == CUDA_SUCCESS && count && !nodes) reader.usage->failure = CUDA_ERROR_OUT_OF_MEMORY;
  if (result != CUDA_SUCCESS && reader.record) reader.record->lacks_parts = true;
  if (result != CUDA_SUCCESS && !reader.record) reader.usage->blind_spot = UNREADABLE;
  for (size_t i = 0; nodes && result == CUDA_SUCCESS && i < count; i++)
    read_node(reader, nodes[i], outermost ? outermost : nodes[i]);
  free((void *)nodes);
}

void graphs_read(struct usage *usage, CUgraph graph) {
  read_graph((struct reader){usage, NULL}, graph, NULL);
}

/* Records */

struct graph_record *graphs_prepare(struct usage *validated, CUgraph graph) {
  struct graph_record *record = calloc(1, sizeof *record);
  if (record)
    read_graph((struct reader){validated, record}, graph, NULL);
  else
    validated->failure = CUDA_ERROR_OUT_OF_MEMORY;
  usage_merge(validated);
  return record;
}

void graphs_forget(CUgraphExec executable) {
  SCOPED_LOCK(&lock);
  struct graph_record *record = find(&records, executable);
  if (record) (void)tdelete(record, &records, order);
  discard(record);
}

void graphs_commit(CUgraphExec executable, struct graph_record *record) {
  if (executable) graphs_forget(executable);
  if (!record) return;
  SCOPED_LOCK(&lock);
  record->executable = executable;
  if (!executable || !tsearch(record, &records, order)) discard(record);
}

/* After an update from another graph, the program still names the nodes of the original graph.
 * Those then become new parts, beside the parts of the other graph's matching nodes. */
void graphs_change(CUgraphExec executable, CUgraphNode node, struct usage *usage, bool is_graph) {
  SCOPED_LOCK(&lock);
  struct graph_record *record = find(&records, executable);
  if (!record) {
    usage_release(usage);
    return;
  }
  for (struct part *part = is_graph ? record->parts : NULL; part; part = part->next)
    if (part->outermost == node) usage_release(&part->usage);
  set_part(record, node, node, usage);
}

void graphs_read_executable(struct usage *usage, CUgraphExec executable) {
  SCOPED_LOCK(&lock);
  struct graph_record *record = find(&records, executable);
  if (executable && (!record || record->lacks_parts)) usage->blind_spot = UNREADABLE;
  if (!record) return;
  if (!record->is_merged) {
    usage_release(&record->merged);
    for (const struct part *part = record->parts; part; part = part->next)
      usage_add_all(&record->merged, &part->usage);
    usage_merge(&record->merged);
    record->is_merged = record->merged.failure == CUDA_SUCCESS;
  }
  usage_add_all(usage, &record->merged);
}
