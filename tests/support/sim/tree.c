/* A treap whose priorities are a hash of the key, so that its shape repeats from run to run. */
#include "tests/support/sim/driver.h"

uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93U;
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93U;
  return value ^ (value >> 32);
}

static Node *refresh(Node *node) {
  node->longest = node->size;
  if (node->left) node->longest = larger(node->longest, node->left->longest);
  if (node->right) node->longest = larger(node->longest, node->right->longest);
  return node;
}

// NOLINTBEGIN(misc-no-recursion): the depth is that of a balanced tree
static void split(Node *root, uint64_t start, Node **below, Node **above) {
  if (!root) {
    *below = *above = NULL;
    return;
  }
  if (root->start < start) {
    *below = root;
    split(root->right, start, &root->right, above);
  } else {
    *above = root;
    split(root->left, start, below, &root->left);
  }
  refresh(root);
}

static Node *join(Node *below, Node *above) {
  if (!below || !above) return below ? below : above;
  if (scramble(below->start) > scramble(above->start)) {
    below->right = join(below->right, above);
    return refresh(below);
  }
  above->left = join(below, above->left);
  return refresh(above);
}

void tree_insert(Node **root, Node *node) {
  Node *top = *root;
  if (!top || scramble(node->start) > scramble(top->start)) {
    split(top, node->start, &node->left, &node->right);
    *root = refresh(node);
    return;
  }
  tree_insert(node->start < top->start ? &top->left : &top->right, node);
  top->longest = larger(top->longest, node->size);
}

void tree_remove(Node **root, const Node *node) {
  Node *top = *root;
  if (!top) die("a range is missing from its tree");
  if (top == node) {
    *root = join(top->left, top->right);
    return;
  }
  tree_remove(node->start < top->start ? &top->left : &top->right, node);
  if (top->longest == node->size) refresh(top);
}
// NOLINTEND(misc-no-recursion)

void *tree_at(Node *root, uint64_t start) {
  while (root && root->start != start) root = start < root->start ? root->left : root->right;
  return root;
}

void *tree_containing(Node *root, uint64_t position) {
  while (root && (position < root->start || position - root->start >= root->size))
    root = position < root->start ? root->left : root->right;
  return root;
}

void *tree_from(Node *root, uint64_t position) {
  Node *best = NULL;
  while (root) {
    if (root->start >= position) best = root;
    root = root->start >= position ? root->left : root->right;
  }
  return best;
}

uint64_t space_take(Node **space, uint64_t size) {
  Node *node = *space;
  if (!node || node->longest < size) return 0;
  for (;;) {
    if (node->left && node->left->longest >= size)
      node = node->left;
    else if (node->size < size && node->right)
      node = node->right;
    else
      break;
  }
  uint64_t start = node->start;
  tree_remove(space, node);
  node->start += size;
  node->size -= size;
  if (node->size)
    tree_insert(space, node);
  else
    free(node);
  return start;
}

void space_give(Node **space, uint64_t start, uint64_t size) {
  if (!size) return;
  Node *above = tree_at(*space, start + size);
  if (above) {
    size += above->size;
    tree_remove(space, above);
    free(above);
  }
  Node *node = tree_containing(*space, start - 1);
  if (node) {
    tree_remove(space, node);
  } else {
    node = NEW(Node);
    node->start = start;
  }
  node->size += size;
  tree_insert(space, node);
}
