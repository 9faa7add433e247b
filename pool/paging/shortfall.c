/* A segment tree. Node 1 is the root, and the children of node n are 2n and 2n + 1. */
#include "pool/paging/shortfall.h"

#include <stdlib.h>

#define NOTHING (INT64_MIN / 2)

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static void update(struct shortfall_node *nodes, size_t node) {
  nodes[node].most = nodes[node].added + larger(nodes[2 * node].most, nodes[2 * node + 1].most);
}

bool shortfall_init(struct shortfall *shortfall, uint32_t calls, int64_t bytes) {
  size_t leaves = 1;
  while (leaves < calls) leaves *= 2;
  *shortfall =
      (struct shortfall){calloc(2 * leaves, sizeof *shortfall->nodes), calls, (uint32_t)leaves};
  if (!shortfall->nodes) return false;
  for (size_t i = 0; i < leaves; i++)
    shortfall->nodes[leaves + i].most = i < calls ? bytes : NOTHING;
  for (size_t node = leaves - 1; node; node--) update(shortfall->nodes, node);
  return true;
}

void shortfall_destroy(struct shortfall *shortfall) { free(shortfall->nodes); }

/* `first` and `end` count from the start of the node, which has `width` calls. */
static void add(struct shortfall_node *nodes, size_t node, int64_t width, int64_t first,
                int64_t end, int64_t bytes) {
  if (end <= 0 || first >= width) return;
  if (first <= 0 && end >= width) {
    nodes[node].most += bytes;
    nodes[node].added += bytes;
    return;
  }
  add(nodes, 2 * node, width / 2, first, end, bytes);
  add(nodes, 2 * node + 1, width / 2, first - width / 2, end - width / 2, bytes);
  update(nodes, node);
}

static int64_t most(const struct shortfall_node *nodes, size_t node, int64_t width, int64_t first,
                    int64_t end) {
  if (end <= 0 || first >= width) return NOTHING;
  if (first <= 0 && end >= width) return nodes[node].most;
  return nodes[node].added +
         larger(most(nodes, 2 * node, width / 2, first, end),
                most(nodes, 2 * node + 1, width / 2, first - width / 2, end - width / 2));
}

void shortfall_add(struct shortfall *shortfall, struct calls calls, int64_t bytes) {
  int64_t end = (int64_t)calls.first + calls.count;
  add(shortfall->nodes, 1, shortfall->leaves, calls.first, end, bytes);
  add(shortfall->nodes, 1, shortfall->leaves, 0, end - shortfall->calls, bytes);
}

int64_t shortfall_most_in(const struct shortfall *shortfall, struct calls calls) {
  int64_t end = (int64_t)calls.first + calls.count;
  return larger(most(shortfall->nodes, 1, shortfall->leaves, calls.first, end),
                most(shortfall->nodes, 1, shortfall->leaves, 0, end - shortfall->calls));
}

uint32_t shortfall_worst_call(const struct shortfall *shortfall) {
  size_t node = 1;
  while (node < shortfall->leaves)
    node = 2 * node + (shortfall->nodes[2 * node + 1].most > shortfall->nodes[2 * node].most);
  return (uint32_t)(node - shortfall->leaves);
}
