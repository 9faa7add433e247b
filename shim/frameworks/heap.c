/* Finds the Python objects that a full garbage collection would free. The collector cannot say that
 * without running finalisers and the callbacks of weak references, so this file repeats its search.
 * An object in gc.get_objects() is alive if something outside that list refers to it, or if it can
 * be reached from such an object. */
#include "shim/frameworks/python_api.h"

#include "shim/base/tasks.h"

#include <stdlib.h>

enum { PROGRESS_INTERVAL = 1 << 12 };

struct node {
  void *object; /* null if the slot is free */
  long outside; /* references from elsewhere */
  struct node *next_alive;
  bool is_alive;
};

struct heap {
  void *referents_of;
  struct node *nodes; /* a hash table, at most half full */
  size_t capacity;
  struct node *unvisited; /* of those alive */
};

/* Neighbours in memory stay neighbours here, which spares the caches. */
static struct node *slot_of(const struct heap *heap, const void *object) {
  size_t index = (uintptr_t)object / 16 % heap->capacity;
  while (heap->nodes[index].object && heap->nodes[index].object != object)
    index = (index + 1) % heap->capacity;
  return &heap->nodes[index];
}

static long references_to(void *object) {
  void *number = py.PyObject_CallFunctionObjArgs(py.PySys_GetObject("getrefcount"), object, NULL);
  long count = number ? py.PyLong_AsLong(number) : 0;
  py.Py_DecRef(number);
  return count;
}

static void discount(struct heap *heap, struct node *node) {
  (void)heap;
  node->outside--;
}

static void keep(struct heap *heap, struct node *node) {
  if (node->is_alive) return;
  node->is_alive = true;
  node->next_alive = heap->unvisited;
  heap->unvisited = node;
}

static bool visit_referents(struct heap *heap, const struct node *node,
                            void (*visit)(struct heap *, struct node *)) {
  if ((node - heap->nodes) % PROGRESS_INTERVAL == 0) task_progress();
  void *referents = py.PyObject_CallFunctionObjArgs(heap->referents_of, node->object, NULL);
  if (!referents) return false;
  for (ssize_t i = py.PyList_Size(referents); i-- > 0;) {
    struct node *referent = slot_of(heap, py.PyList_GetItem(referents, i));
    if (referent->object) visit(heap, referent);
  }
  py.Py_DecRef(referents);
  return true;
}

static bool mark_alive(struct heap *heap, void *objects) {
  long by_us = references_to(objects); /* one, as each object has from this list */
  for (ssize_t i = py.PyList_Size(objects); i-- > 0;) {
    if (i % PROGRESS_INTERVAL == 0) task_progress();
    void *object = py.PyList_GetItem(objects, i);
    *slot_of(heap, object) = (struct node){object, .outside = references_to(object) - by_us};
  }
  struct node *end = heap->nodes + heap->capacity;
  for (struct node *node = heap->nodes; node < end; node++)
    if (node->object && !visit_referents(heap, node, discount)) return false;
  for (struct node *node = heap->nodes; node < end; node++)
    if (node->outside) keep(heap, node);
  while (heap->unvisited) {
    struct node *node = heap->unvisited;
    heap->unvisited = node->next_alive;
    if (!visit_referents(heap, node, keep)) return false;
  }
  return true;
}

void *python_list_garbage(void *self, void *gc) {
  (void)self;
  struct heap heap = {.referents_of = py.PyObject_GetAttrString(gc, "get_referents")};
  void *objects = heap.referents_of ? py.PyObject_CallMethod(gc, "get_objects", NULL) : NULL;
  void *garbage = objects ? py.Py_BuildValue("[]") : NULL;
  if (garbage) {
    heap.capacity = 2 * (size_t)py.PyList_Size(objects) + 1;
    heap.nodes = calloc(heap.capacity, sizeof *heap.nodes);
  }
  if (heap.nodes && mark_alive(&heap, objects))
    for (const struct node *node = heap.nodes; node < heap.nodes + heap.capacity; node++)
      if (node->object && !node->is_alive) (void)py.PyList_Append(garbage, node->object);
  if (garbage) py.PyErr_Clear();
  free(heap.nodes);
  py.Py_DecRef(objects);
  py.Py_DecRef(heap.referents_of);
  return garbage;
}
