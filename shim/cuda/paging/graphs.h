/* Finds the memory that a graph's nodes use, and keeps a record of it for each executable graph.
 *
 * A record may hold more than its graph uses now, but never less. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Each of these adds to `usage` what one node, or all the nodes of a graph, would use. A node's
 * parameters may be null; a null graph is a blind spot. */
void graphs_read(struct usage *usage, CUgraph graph);
void graphs_read_node(struct usage *usage, const struct node_parameters *parameters);
void graphs_read_kernel(struct usage *usage, const struct kernel_node *kernel);
void graphs_read_old_kernel(struct usage *usage, const struct kernel_node_v1 *kernel);

/* Call after the driver has added a node. Keeps the body graphs of a conditional node, which the
 * driver names only at that time. */
void graphs_note_node(CUgraphNode node, const struct node_parameters *parameters);

struct graph_record;

/* Reads a graph into a new record, before an instantiation or an update. Adds to `validated` the
 * spans that the driver checks in that call, which must be mapped. Null if the host has no
 * memory. */
struct graph_record *graphs_prepare(struct usage *validated, CUgraph graph);
/* Makes `record` the executable graph's record. If `executable` is null, frees `record` instead. */
void graphs_commit(CUgraphExec executable, struct graph_record *record);
/* Call after the driver has changed a node of an executable graph. The record takes ownership of
 * `usage`, the node's new one. `is_graph` says that the node holds a child graph. */
void graphs_change(CUgraphExec executable, CUgraphNode node, struct usage *usage, bool is_graph);
/* Frees the executable graph's record. Call before the graph is destroyed. */
void graphs_forget(CUgraphExec executable);

/* Adds what a launch of the graph uses. A missing or incomplete record is a blind spot. */
void graphs_read_executable(struct usage *usage, CUgraphExec executable);
