/* The address map, and the record of which pending operation uses which physical bytes. A range is
 * resolved when its operation is queued, because a card may start on it at that moment. */
#include "tests/support/sim/driver.h"

Node *regions;

Region *region_new(RegionKind kind, uint64_t address, uint64_t size, int device, Memory *memory) {
  static uint64_t buffer_count;
  Region *region = NEW(Region);
  *region = (Region){.range = {.start = address, .size = size},
                     .kind = kind,
                     .device = device,
                     .references = 1,
                     .buffer_id = ++buffer_count,
                     .memory = memory};
  if (kind != PAGEABLE) tree_insert(&regions, &region->range);
  return region;
}

void region_release(Region *region) {
  if (--region->references) return;
  memory_release(region->memory);
  free(region);
}

CUmemAccess_flags region_access(const Region *region, const Context *context) {
  uint32_t asker = device_bit(context->device);
  if (region->kind == POOLED) return pool_access(region->pool, context->device);
  if (region->kind == MAPPING) {
    if (region->writers & asker) return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return region->readers & asker ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  }
  bool allowed =
      region->device == context->device || region->kind == MANAGED || region->kind == PINNED ||
      (region->kind != GRAPH_OWNED && (context->root->peers & device_bit(region->device)));
  return allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

void region_check_unused(const Region *region, const Operation *after, const char *verb) {
  const Use *use = NULL;
  LIST_FOREACH(use, &region->memory->uses, link) {
    if (use->region == region && !(after && ordered_behind(after, use->operation)))
      MISUSE("%lu bytes at %#lx %s under queued work", region->range.size, region->range.start,
             verb);
  }
}

bool range_is_usable(uint64_t address, uint64_t bytes, const Context *context, bool writes) {
  if (bytes > UINT64_MAX - address) return false;
  CUmemAccess_flags needed =
      writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
  for (uint64_t at = address; at < address + bytes;) {
    const Region *region = tree_containing(regions, at);
    if (!region || (context && region_access(region, context) < needed)) return false;
    if (region->kind == MAPPING && !region->readers) return false;
    uint64_t end = region->range.start + region->range.size;
    if (region->kind != MAPPING) return at == address && address + bytes <= end;
    at = end;
  }
  return true;
}

/* A claim's key is its offset, then a number that tells apart the claims at that offset. */
enum { CLAIM_BITS = 20 };

static void drop_claim(Use *use) {
  if (use->claim.size) tree_remove(&use->region->memory->claims, &use->claim);
  use->claim.size = 0;
}

/* The overlapping claim with the lowest key from `key` on. */
static Use *next_overlap(Node *node, uint64_t key, const Use *use) { // NOLINT(misc-no-recursion)
  while (node) {
    uint64_t offset = node->start >> CLAIM_BITS;
    if (node->start >= key && offset + node->longest > use->offset) {
      Use *found = next_overlap(node->left, key, use);
      if (found || offset >= use->offset + use->bytes) return found;
      if (offset + node->size > use->offset) return (Use *)node;
    }
    node = node->right;
  }
  return NULL;
}

/* A claim replaces those that it covers and is ordered behind, so that reuse does not pile up. */
static void claim(Use *use) {
  static uint64_t serial;
  const Operation *operation = use->operation;
  uint64_t owner = operation->command.work.owner;
  Node **claims = &use->region->memory->claims;
  for (Use *other = next_overlap(*claims, 0, use); other;
       other = next_overlap(*claims, other->claim.start + 1, use)) {
    uint64_t other_owner = other->operation->command.work.owner;
    if (other_owner == owner && other->operation->mark.queue != operation->mark.queue) continue;
    if (!ordered_behind(operation, other->operation))
      MISUSE("%#lx reused under queued work: owner %lu is not ordered behind owner %lu at %#lx",
             use->region->range.start + use->offset, owner, other_owner,
             other->region->range.start + other->offset);
    if (other->offset >= use->offset && other->offset + other->bytes <= use->offset + use->bytes)
      drop_claim(other);
  }
  do use->claim.start = use->offset << CLAIM_BITS | serial++ % (1U << CLAIM_BITS);
  while (tree_at(*claims, use->claim.start));
  use->claim.size = use->bytes;
  tree_insert(claims, &use->claim);
}

static void attach(Use *use) {
  if (use->operation->command.work.owner) claim(use);
  use->region->references++;
  LIST_INSERT_HEAD(&use->region->memory->uses, use, link);
}

Uses uses_of_range(Operation *operation, uint64_t address, uint64_t bytes) {
  Uses uses = {0};
  size_t capacity = 0;
  while (bytes) {
    Region *region = tree_containing(regions, address);
    uint64_t offset = address - region->range.start;
    uint64_t part = smaller(bytes, region->range.size - offset);
    if (uses.count == capacity) {
      capacity = 2 * capacity + 1;
      uses.items = resize(uses.items, capacity, sizeof(Use));
    }
    uses.items[uses.count++] =
        (Use){.operation = operation, .region = region, .offset = offset, .bytes = part};
    address += part;
    bytes -= part;
  }
  for (size_t i = 0; i < uses.count; i++) attach(&uses.items[i]);
  return uses;
}

Uses uses_of_host(Operation *operation, uint64_t address, uint64_t bytes, bool snapshot) {
  Memory *memory = memory_new();
  if (snapshot)
    memory_copy(memory, 0, &(Memory){.host = as_pointer(address)}, 0, bytes);
  else
    memory->host = as_pointer(address);
  Use *use = NEW(Use);
  *use = (Use){.operation = operation,
               .region = region_new(PAGEABLE, address, bytes, HOST, memory),
               .bytes = bytes};
  LIST_INSERT_HEAD(&memory->uses, use, link);
  return (Uses){use, 1};
}

void uses_release(Uses *uses) {
  for (size_t i = 0; i < uses->count; i++) {
    drop_claim(&uses->items[i]);
    LIST_REMOVE(&uses->items[i], link);
    region_release(uses->items[i].region);
  }
  free(uses->items);
}
