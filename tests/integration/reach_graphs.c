/* Under GPUSHIM_MODE=fit, a graph's launch finds what its nodes use mapped, and nothing else stays.
 */
#include "tests/support/harness/away.h"
#include "tests/support/harness/hooked.h"

static CUgraph new_graph(void) {
  CUgraph graph = NULL;
  OK(cuGraphCreate(&graph, 0));
  return graph;
}

static CUgraphNode add(CUgraph graph, struct node_parameters *parameters) {
  CUgraphNode node = NULL;
  OK(call_cuGraphAddNode_v2(&node, graph, NULL, NULL, 0, parameters));
  return node;
}

/* It lasts until the next call. */
static struct node_parameters *checker_of(CUdeviceptr address, uint64_t hops) {
  static sim_work work;
  static void *parameters[] = {&work};
  static struct node_parameters node;
  work = checking(address, hops);
  node = (struct node_parameters){.type = CU_GRAPH_NODE_TYPE_KERNEL,
                                  .kernel = {{NULL, {1, 1, 1}, {1, 1, 1}, .parameters = parameters},
                                             .kernel = (CUkernel)sim_function()}};
  return &node;
}

static CUgraph graph_checking(CUdeviceptr block) {
  CUgraph graph = new_graph();
  add(graph, checker_of(block, 0));
  return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec executable = NULL;
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

static void replay_without(CUgraphExec executable, CUdeviceptr block) {
  send_away(block);
  OK(cuGraphLaunch(executable, NULL));
  OK(cuCtxSynchronize());
}

static CUDA_MEMSET_NODE_PARAMS fill_of(CUdeviceptr block, uint8_t value) {
  return (CUDA_MEMSET_NODE_PARAMS){
      .dst = block, .value = value, .elementSize = 1, .width = BLOCK, .height = 1};
}

static CUDA_MEMCPY3D copy_of(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .srcDevice = from,
                         .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                         .dstDevice = to,
                         .WidthInBytes = bytes,
                         .Height = 1,
                         .Depth = 1};
}

CASE(a_capture_takes_blocks_that_are_away, POOL, .env = {PAGING}, .talks = true) {
  CUgraph graph = NULL;
  start();
  CUstream stream = new_stream();
  CUdeviceptr read = block_away(), copied = block_away(), filled = block_away();
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(sim_launch(stream, checking(read, 0)));
  EXPECT(!sim_is_mapped(read));
  OK(cuMemsetD8Async(filled, 9, BLOCK, stream));
  OK(cuMemcpyDtoDAsync(copied, filled, BLOCK, stream));
  OK(cuStreamEndCapture(stream, &graph));
  send_away(copied);
  CUgraphExec executable = instantiate(graph);
  OK(cuGraphDestroy(graph));
  replay_without(executable, read);
  replay_without(executable, filled);
  expect_bytes(copied, BLOCK, 9, NULL);
}

CASE(other_streams_go_on_during_a_capture, POOL, .env = {PAGING}, .talks = true) {
  CUgraph graph = NULL;
  start();
  CUstream captured = new_stream(), other = new_stream();
  CUdeviceptr block = block_away();
  OK(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(sim_launch(other, checking(block, 0)));
  OK(cuStreamEndCapture(captured, &graph));
  OK(cuCtxSynchronize());
}

CASE(nodes_are_found_at_any_depth, POOL, .env = {PAGING}, .talks = true) {
  CUgraphNode node = NULL;
  CUcontext context = start();
  CUdeviceptr in_child = marked_block(), in_body = marked_block(), filled = block_away();
  CUgraph graph = new_graph(), child = graph_checking(in_child);
  struct node_parameters conditional = {.type = NODE_CONDITIONAL, .conditional.count = 2};
  CUDA_MEMSET_NODE_PARAMS fill = fill_of(filled, 9);
  OK(cuGraphAddMemsetNode(&node, child, NULL, 0, &fill, context));
  send_away(filled);
  OK(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
  add(graph, &conditional);
  add(conditional.conditional.bodies[1], checker_of(in_body, 0));
  CUgraphExec executable = instantiate(graph);
  replay_without(executable, in_child);
  replay_without(executable, in_body);
  replay_without(executable, filled);
  expect_bytes(filled, BLOCK, 9, NULL);
}

static CUresult point_at(CUgraphExec executable, CUgraphNode node, CUdeviceptr block) {
  CUgraphExecUpdateResultInfo outcome;
  if (setting_is("BY", "update"))
    return call_cuGraphExecUpdate_v2(executable, graph_checking(block), &outcome);
  if (setting_is("BY", "child"))
    return cuGraphExecChildGraphNodeSetParams(executable, node, graph_checking(block));
  if (setting_is("BY", "kernel"))
    return call_cuGraphExecKernelNodeSetParams_v2(executable, node, &checker_of(block, 0)->kernel);
  return call_cuGraphExecNodeSetParams(executable, node, checker_of(block, 0));
}

CASE(a_changed_graph_uses_the_new_block_and_not_the_old, POOL, .env = {PAGING}, .talks = true,
     .each = {"BY=update", "BY=child", "BY=kernel", "BY=any"}) {
  start();
  CUdeviceptr old = marked_block(), new = marked_block();
  CUgraph graph = new_graph();
  struct node_parameters child = {.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = graph_checking(old)};
  CUgraphNode node = add(graph, setting_is("BY", "child") ? &child : checker_of(old, 0));
  CUgraphExec executable = instantiate(graph);
  replay_without(executable, old);
  OK(point_at(executable, node, new));
  send_away(old);
  replay_without(executable, new);
  EXPECT(!sim_is_mapped(old));
}

CASE(a_refused_change_leaves_the_old_block_in_use, POOL, .env = {PAGING}, .talks = true) {
  CUgraphExecUpdateResultInfo outcome;
  CUcontext context = start();
  CUdeviceptr block = marked_block();
  CUgraph graph = new_graph();
  CUgraphNode node = add(graph, checker_of(block, 0));
  CUgraphExec executable = instantiate(graph);
  CUDA_MEMSET_NODE_PARAMS fill = fill_of(marked_block(), 9);
  REFUSED(cuGraphExecMemsetNodeSetParams(executable, node, &fill, context), INVALID_VALUE);
  REFUSED(call_cuGraphExecUpdate_v2(executable, new_graph(), &outcome), GRAPH_EXEC_UPDATE_FAILURE);
  replay_without(executable, block);
}

CASE(changed_copies_and_memsets_are_validated_and_used, POOL, .env = {PAGING}, .talks = true) {
  CUcontext context = start();
  CUdeviceptr old = marked_block(), filled = marked_block(), copied = marked_block();
  CUgraph graph = new_graph();
  struct node_parameters fill = {.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = fill_of(old, 9)};
  struct node_parameters copy = {.type = CU_GRAPH_NODE_TYPE_MEMCPY,
                                 .copy.shape = copy_of(old, old + MIB, MIB)};
  CUgraphNode fill_node = add(graph, &fill), copy_node = add(graph, &copy);
  CUgraphExec executable = instantiate(graph);
  fill.fill.dst = filled;
  copy.copy.shape = copy_of(copied, filled, BLOCK);
  send_away(filled);
  OK(cuGraphExecMemsetNodeSetParams(executable, fill_node, &fill.fill, context));
  send_away(copied);
  OK(cuGraphExecMemcpyNodeSetParams(executable, copy_node, &copy.copy.shape, context));
  replay_without(executable, copied);
  expect_bytes(copied, BLOCK, 9, NULL);
  expect_bytes(old, BLOCK, MARK, NULL);
}

CASE(host_memory_is_searched_at_each_replay, POOL, .env = {PAGING}, .talks = true,
     .each = {"TABLE=named", "TABLE=uploaded"}) {
  start();
  uint64_t *words = pinned_words(8);
  CUdeviceptr table = setting_is("TABLE", "named") ? (uintptr_t)words : allocate(8);
  CUgraph graph = new_graph();
  struct node_parameters upload = {.type = CU_GRAPH_NODE_TYPE_MEMCPY,
                                   .copy.shape = copy_of(table, (uintptr_t)words, 8)};
  if (setting_is("TABLE", "uploaded")) add(graph, &upload);
  add(graph, checker_of(table, 1));
  CUgraphExec executable = instantiate(graph);
  for (int round = 0; round < 2; round++) {
    CUdeviceptr block = block_away();
    words[0] = block;
    OK(cuGraphLaunch(executable, NULL));
    OK(cuCtxSynchronize());
  }
}
