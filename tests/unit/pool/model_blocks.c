/* Whole driver allocations. Those of up to a page share their context's pages, first fit, and
 * longer ones take whole pages. An address is given out again as soon as it is free. */
#include "tests/unit/pool/model.h"

#include <string.h>

enum { ADDRESS_BITS = 38 };

static struct model_region *region_at(const struct model *model, uint64_t address) {
  size_t place = (address - MODEL_BLOCKS) >> ADDRESS_BITS;
  return place < model->region_count ? &model->regions[place] : NULL;
}

static uint64_t offset_of(uint64_t address) { return address % (UINT64_C(1) << ADDRESS_BITS); }

static struct model_block *block_around(const struct model *model, uint64_t address) {
  const struct model_region *region = region_at(model, address);
  for (size_t i = region ? region->count : 0; i-- > 0;)
    if (region->blocks[i].offset <= offset_of(address)) return &region->blocks[i];
  return NULL;
}

struct model_block *model_block(struct model *model, uint64_t address) {
  struct model_block *block = block_around(model, address);
  require(block && block->offset == offset_of(address),
          "only a block that the driver has allocated is used");
  return block;
}

uint64_t model_block_start(void *device, uint64_t address) {
  const struct model_block *block = block_around(device, address);
  return block ? address - offset_of(address) + block->offset : 0;
}

static uint64_t region_bytes(const struct model_region *region) {
  return region->count ? round_up(region->blocks[0].bytes, SLOT_BYTES) : 0;
}

/* Returns the bytes that the card gets for it. */
static uint64_t forget(struct model *model, uint64_t address) {
  struct model_region *region = region_at(model, address);
  struct model_block *block = model_block(model, address);
  uint64_t before = region_bytes(region);
  region->count--;
  memmove(block, block + 1, (size_t)(region->blocks + region->count - block) * sizeof *block);
  return before - region_bytes(region);
}

void model_take_block(struct context *context, uint64_t address, uint64_t bytes) {
  struct model *model = context->model;
  struct model_block *block = model_block(model, address);
  require(!block->live, "no two live blocks overlap");
  require(region_at(model, address)->context == context && block->bytes >= bytes,
          "a block fits its request");
  block->live = true;
  if (model_has_retired(model, &block->fence)) return;
  for (const struct stream *user = model->streams; user < model->streams + STREAMS; user++)
    for (unsigned i = 0; user->context == context && i < STREAMS; i++)
      require(greater(user->behind.at[i], model->streams[i].done) >= block->fence.at[i],
              "no block is reused ahead of its fence");
}

void model_leave_block(struct model *model, uint64_t address) {
  struct model_block *block = model_block(model, address);
  block->live = false;
  block->fence = context_clock(region_at(model, address)->context);
}

void model_drop_blocks(struct context *context) {
  struct model *model = context->model;
  for (size_t i = 0; i < model->region_count; i++) {
    if (model->regions[i].context != context) continue;
    model->held -= region_bytes(&model->regions[i]);
    model->regions[i].count = 0;
  }
  model->held -= context->unsettled;
  context->unsettled = 0;
}

void model_reap(struct model *model) {
  for (size_t i = model->leaving_count; i-- > 0;) {
    if (!model_has_retired(model, &model->leaving[i].fence)) continue;
    model->forwarded -= model->leaving[i].bytes;
    model->leaving[i] = model->leaving[--model->leaving_count];
  }
}

uint64_t model_pinned_blocks(const struct model *model) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < model->region_count; i++) {
    const struct model_region *region = &model->regions[i];
    bool pinned = false;
    for (size_t k = 0; k < region->count; k++)
      pinned |= region->blocks[k].live || !model_has_retired(model, &region->blocks[k].fence);
    if (pinned) bytes += region_bytes(region);
  }
  return bytes;
}

static uint64_t insert(struct model *model, struct model_region *region, size_t place,
                       uint64_t offset, uint64_t bytes) {
  region->blocks =
      model_extend(region->blocks, region->count, &region->capacity, sizeof *region->blocks);
  struct model_block *block = &region->blocks[place];
  memmove(block + 1, block, (region->count++ - place) * sizeof *block);
  *block = (struct model_block){.offset = offset, .bytes = bytes};
  return MODEL_BLOCKS + ((uint64_t)(region - model->regions) << ADDRESS_BITS) + offset;
}

/* 0 if no page has a gap for it. */
static uint64_t fill_gap(struct context *context, uint64_t bytes) {
  struct model *model = context->model;
  for (size_t i = 0; i < model->region_count; i++) {
    struct model_region *region = &model->regions[i];
    if (!region->count || !region->is_shared || region->context != context) continue;
    uint64_t offset = 0;
    size_t place = 0;
    for (; place < region->count && region->blocks[place].offset < offset + bytes; place++)
      offset = region->blocks[place].offset + region->blocks[place].bytes;
    if (offset + bytes <= SLOT_BYTES) return insert(model, region, place, offset, bytes);
  }
  return 0;
}

static struct model_region *unused_region(struct model *model) {
  for (size_t i = 0; i < model->region_count; i++)
    if (!model->regions[i].count) return &model->regions[i];
  model->regions = model_extend(model->regions, model->region_count, &model->region_capacity,
                                sizeof *model->regions);
  model->regions[model->region_count] = (struct model_region){0};
  return &model->regions[model->region_count++];
}

int model_block_create(void *context, uint64_t bytes, uint64_t *address) {
  struct model *model = ((struct context *)context)->model;
  require(bytes, "no call covers nothing");
  if (model_refuses(model, CALL_BLOCK_CREATE)) return STATUS_FULL;
  *address = bytes <= SLOT_BYTES ? fill_gap(context, bytes) : 0;
  if (*address) return STATUS_OK;
  if (round_up(bytes, SLOT_BYTES) > model_room(model)) return STATUS_FULL;
  struct model_region *region = unused_region(model);
  region->context = context;
  region->is_shared = bytes <= SLOT_BYTES;
  *address = insert(model, region, 0, 0, bytes);
  model->held += region_bytes(region);
  return STATUS_OK;
}

int model_block_free(struct queue queue, uint64_t address) {
  struct model *model = ((struct context *)queue.context)->model;
  struct model_block *block = model_block(model, address);
  require(region_at(model, address)->context == queue.context && !block->live,
          "only a freed block is freed");
  if (model_refuses(model, CALL_BLOCK_FREE)) return MODEL_ERROR;
  if (queue.stream) {
    model->leaving = model_extend(model->leaving, model->leaving_count, &model->leaving_capacity,
                                  sizeof *model->leaving);
    model->leaving[model->leaving_count++] = (struct model_block){
        .bytes = block->bytes, .fence = ((struct stream *)queue.stream)->behind};
    model->forwarded += block->bytes;
  } else {
    context_finish(queue.context);
  }
  model->held -= forget(model, address);
  return STATUS_OK;
}

int model_block_return(void *context, uint64_t address) {
  struct model *model = ((struct context *)context)->model;
  struct model_block *block = model_block(model, address);
  require(region_at(model, address)->context == context && !block->live &&
              model_has_retired(model, &block->fence),
          "no block goes back while live or ahead of its fence");
  if (model_refuses(model, CALL_BLOCK_RETURN)) return MODEL_ERROR;
  ((struct context *)context)->unsettled += forget(model, address);
  return STATUS_OK;
}

bool model_blocks_settle(void *context) {
  struct context *own = context;
  if (model_refuses(own->model, CALL_BLOCKS_SETTLE)) return false;
  own->model->held -= own->unsettled;
  own->unsettled = 0;
  return true;
}
