/* For the plan: by how many bytes the pages exceed the card's room at each call of a period. A
 * range of calls is changed or searched in logarithmic time, and may run past the period's end into
 * its start. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct shortfall {
  struct shortfall_node {
    int64_t most;  /* the maximum over the node's calls, without its ancestors' `added` */
    int64_t added; /* bytes added to all of the node's calls */
  } * nodes;
  uint32_t calls, leaves;
};

struct calls {
  uint32_t first, count;
};

/* False if the host has no memory. */
bool shortfall_init(struct shortfall *shortfall, uint32_t calls, int64_t bytes);
void shortfall_destroy(struct shortfall *shortfall);

void shortfall_add(struct shortfall *shortfall, struct calls calls, int64_t bytes);
int64_t shortfall_most_in(const struct shortfall *shortfall, struct calls calls);
uint32_t shortfall_worst_call(const struct shortfall *shortfall);

static inline int64_t shortfall_most(const struct shortfall *shortfall) {
  return shortfall->nodes[1].most;
}
