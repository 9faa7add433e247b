/* Ordered ranges with logarithmic search by position or by length, and a first-fit allocator. */
#ifndef TESTS_SIM_TREE_H
#define TESTS_SIM_TREE_H

#include <stdint.h>

/* Embedded first in its owner, so that a node converts to it by a cast. */
typedef struct Node {
  struct Node *left, *right;
  uint64_t start, size; /* fixed while in a tree */
  uint64_t longest;     /* the largest size in this subtree */
} Node;

void tree_insert(Node **root, Node *node);
void tree_remove(Node **root, const Node *node);
/* Each search gives NULL when there is no such node. */
void *tree_at(Node *root, uint64_t start);
void *tree_containing(Node *root, uint64_t position);
void *tree_from(Node *root, uint64_t position);

/* A space is a tree of free ranges. Taking gives the lowest that fits, or 0. */
uint64_t space_take(Node **space, uint64_t size);
void space_give(Node **space, uint64_t start, uint64_t size);

uint64_t scramble(uint64_t value);

#endif
