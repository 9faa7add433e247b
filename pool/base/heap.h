/* An intrusive binary min-heap: each item embeds a heap_entry. All zero is empty. Not locked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_entry {
  uint64_t key; /* constant while in a heap */
  size_t place; /* its index in `entries` */
};

struct heap {
  struct heap_entry **entries; /* the first has the least key */
  size_t count, capacity;
};

/* Makes room for more than `count` entries in all. False if the host has no memory. */
bool heap_reserve(struct heap *heap, size_t count);
void heap_add(struct heap *heap, struct heap_entry *entry);
void heap_remove(struct heap *heap, struct heap_entry *entry);
