#include "pool/base/heap.h"

#include "pool/base/array.h"

bool heap_reserve(struct heap *heap, size_t count) {
  return array_reserve((void *)&heap->entries, count, &heap->capacity, sizeof(struct heap_entry *));
}

static void put(struct heap *heap, size_t place, struct heap_entry *entry) {
  heap->entries[place] = entry;
  entry->place = place;
}

/* Moves the hole at `place` up or down to where the entry belongs. */
static void settle(struct heap *heap, size_t place, struct heap_entry *entry) {
  for (; place && entry->key < heap->entries[(place - 1) / 2]->key; place = (place - 1) / 2)
    put(heap, place, heap->entries[(place - 1) / 2]);
  for (size_t child = 0; (child = 2 * place + 1) < heap->count; place = child) {
    child += child + 1 < heap->count && heap->entries[child + 1]->key < heap->entries[child]->key;
    if (heap->entries[child]->key >= entry->key) break;
    put(heap, place, heap->entries[child]);
  }
  put(heap, place, entry);
}

void heap_add(struct heap *heap, struct heap_entry *entry) { settle(heap, heap->count++, entry); }

void heap_remove(struct heap *heap, struct heap_entry *entry) {
  struct heap_entry *last = heap->entries[--heap->count];
  if (last != entry) settle(heap, entry->place, last);
}
