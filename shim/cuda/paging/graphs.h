/* What the nodes of a graph use, and the record of that for each executable graph.
 *
 * A record may hold more than its graph uses now, but never less. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Each of these adds what a node would use, or all the nodes of a graph. Pointers may be null. */
void graphs_read(struct usage *usage, CUgraph graph);
void graphs_read_node(struct usage *usage, const struct node_parameters *parameters);
void graphs_read_kernel(struct usage *usage, const struct kernel_node *kernel);
void graphs_read_old_kernel(struct usage *usage, const struct kernel_node_v1 *kernel);

/* The driver has added the node. It names a conditional one's bodies only then. */
void graphs_note_node(CUgraphNode node, const struct node_parameters *parameters);

struct graph_record;

/* Reads a graph for an instantiation or an update, and adds the spans that those validate. */
struct graph_record *graphs_prepare(struct usage *validated, CUgraph graph);
/* Makes that the executable graph's record or, if that is null, discards it. */
void graphs_commit(CUgraphExec executable, struct graph_record *record);
/* The driver has changed a node, which `is_graph` if it has others inside. Takes the usage. */
void graphs_change(CUgraphExec executable, CUgraphNode node, struct usage *usage, bool is_graph);
/* Before it is destroyed. */
void graphs_forget(CUgraphExec executable);

/* Adds what a launch uses. */
void graphs_read_executable(struct usage *usage, CUgraphExec executable);
