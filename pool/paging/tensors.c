#include "pool/paging/tensors.h"

struct tensor {
  struct link member;
  struct span span;
  bool is_used;
};

static struct tensor *tensor_of(uint64_t *address) {
  return address ? OWNER(address, struct tensor, span.address) : NULL;
}

static void make_empty(struct tensors *tensors) {
  tensors->table = (struct page_table){0};
  slab_init(&tensors->records, sizeof(struct tensor));
  list_init(&tensors->all);
  gauge_set(&tensors->bytes, 0);
}

void tensors_init(struct tensors *tensors) {
  lock_init(&tensors->lock);
  make_empty(tensors);
}

void tensors_clear(struct tensors *tensors) {
  lock(&tensors->lock);
  page_table_destroy(&tensors->table);
  slab_destroy(&tensors->records);
  make_empty(tensors);
  unlock(&tensors->lock);
}

static struct tensor *last_in(const struct tensors *tensors, struct span span) {
  if (!tensors->table.leaves) return NULL;
  uint64_t last = span.address + span.bytes - 1;
  /* The table's search stops at a leaf that was never made. */
  if (!page_table_leaf(&tensors->table, last))
    last = round_down(last, UINT64_C(1) << LEAF_BITS) - 1;
  struct tensor *tensor = tensor_of(page_table_block_before(&tensors->table, last));
  return tensor && tensor->span.address + tensor->span.bytes > span.address ? tensor : NULL;
}

bool tensors_add(struct tensors *tensors, struct span tensor) {
  struct page_table *table = &tensors->table;
  lock(&tensors->lock);
  bool added = tensor.bytes && tensor.address % BLOCK_ALIGNMENT == 0 &&
               (table->leaves || page_table_init(table)) &&
               page_table_cover(table, tensor.address, tensor.bytes) && !last_in(tensors, tensor) &&
               page_table_reserve(table) && slab_reserve(&tensors->records, 1);
  if (added) {
    struct tensor *record = slab_take(&tensors->records);
    record->span = tensor;
    record->is_used = false;
    list_append(&tensors->all, &record->member);
    page_table_add_block(table, &record->span.address);
    gauge_add(&tensors->bytes, tensor.bytes);
  }
  unlock(&tensors->lock);
  return added;
}

uint64_t tensors_remove(struct tensors *tensors, uint64_t address) {
  lock(&tensors->lock);
  struct tensor *tensor = last_in(tensors, (struct span){address, 1});
  uint64_t bytes = tensor && tensor->span.address == address ? tensor->span.bytes : 0;
  if (bytes) {
    page_table_remove_block(&tensors->table, address);
    list_remove(&tensor->member);
    slab_give(&tensors->records, tensor);
    gauge_sub(&tensors->bytes, bytes);
  }
  unlock(&tensors->lock);
  return bytes;
}

struct span tensors_last_in(struct tensors *tensors, struct span span) {
  lock(&tensors->lock);
  const struct tensor *tensor = last_in(tensors, span);
  struct span found = tensor ? tensor->span : (struct span){0};
  unlock(&tensors->lock);
  return found;
}

struct span tensors_use(struct tensors *tensors, uint64_t address, bool *is_first) {
  lock(&tensors->lock);
  struct tensor *tensor = last_in(tensors, (struct span){address, 1});
  struct span found = tensor ? tensor->span : (struct span){0};
  *is_first = tensor && !tensor->is_used;
  if (tensor) tensor->is_used = true;
  unlock(&tensors->lock);
  return found;
}

void tensors_visit(struct tensors *tensors, void (*visit)(struct span, void *), void *argument) {
  lock(&tensors->lock);
  LIST_EACH (link, &tensors->all) visit(OWNER(link, struct tensor, member)->span, argument);
  unlock(&tensors->lock);
}
