/* Whole driver allocations. An address is given out again as soon as it is free. */
#include "tests/unit/pool/model.h"

enum { ADDRESS_BITS = 38 };

struct model_block *model_block(struct model *model, uint64_t address) {
  size_t place = (address - MODEL_BLOCKS) >> ADDRESS_BITS;
  require(place < model->block_count && model->blocks[place].bytes &&
              !model->blocks[place].forwarded && address % (UINT64_C(1) << ADDRESS_BITS) == 0,
          "only a block that the driver has allocated is used");
  return &model->blocks[place];
}

uint64_t model_block_start(void *device, uint64_t address) {
  (void)device;
  return round_down(address, UINT64_C(1) << ADDRESS_BITS);
}

static void forget(struct model *model, struct model_block *block) {
  *block = (struct model_block){.next_unused = model->unused_block};
  model->unused_block = (size_t)(block - model->blocks) + 1;
}

void model_take_block(struct context *context, uint64_t address, uint64_t bytes) {
  struct model *model = context->model;
  struct model_block *block = model_block(model, address);
  require(!block->live, "no two live blocks overlap");
  require(block->context == context && block->bytes >= bytes, "a block fits its request");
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
  block->fence = context_clock(block->context);
}

void model_drop_blocks(struct context *context) {
  struct model *model = context->model;
  for (size_t i = 0; i < model->block_count; i++) {
    struct model_block *block = &model->blocks[i];
    if (block->context != context || block->forwarded) continue;
    model->held -= block->bytes;
    forget(model, block);
  }
  model->held -= context->unsettled;
  context->unsettled = 0;
}

void model_reap(struct model *model) {
  for (size_t i = 0; model->forwarded && i < model->block_count; i++) {
    struct model_block *block = &model->blocks[i];
    if (!block->forwarded || !model_has_retired(model, &block->fence)) continue;
    model->forwarded -= block->bytes;
    forget(model, block);
  }
}

uint64_t model_pinned_blocks(const struct model *model) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < model->block_count; i++) {
    const struct model_block *block = &model->blocks[i];
    if (!block->forwarded && (block->live || !model_has_retired(model, &block->fence)))
      bytes += block->bytes;
  }
  return bytes;
}

int model_block_create(void *context, uint64_t bytes, uint64_t *address) {
  struct model *model = ((struct context *)context)->model;
  require(bytes, "no call covers nothing");
  if (model_refuses(model, CALL_BLOCK_CREATE) || bytes > model_room(model)) return STATUS_FULL;
  if (!model->unused_block) {
    model->blocks = model_extend(model->blocks, model->block_count, &model->block_capacity,
                                 sizeof *model->blocks);
    forget(model, &model->blocks[model->block_count++]);
  }
  size_t place = model->unused_block - 1;
  model->unused_block = model->blocks[place].next_unused;
  model->blocks[place] = (struct model_block){.bytes = bytes, .context = context};
  model->held += bytes;
  *address = MODEL_BLOCKS + (place << ADDRESS_BITS);
  return STATUS_OK;
}

int model_block_free(struct queue queue, uint64_t address) {
  struct model *model = ((struct context *)queue.context)->model;
  struct model_block *block = model_block(model, address);
  require(block->context == queue.context && !block->live, "only a freed block is freed");
  if (model_refuses(model, CALL_BLOCK_FREE)) return MODEL_ERROR;
  model->held -= block->bytes;
  if (queue.stream) {
    block->forwarded = true;
    block->fence = ((struct stream *)queue.stream)->behind;
    model->forwarded += block->bytes;
  } else {
    context_finish(queue.context);
    forget(model, block);
  }
  return STATUS_OK;
}

int model_block_return(void *context, uint64_t address) {
  struct model *model = ((struct context *)context)->model;
  struct model_block *block = model_block(model, address);
  require(block->context == context && !block->live && model_has_retired(model, &block->fence),
          "no block goes back while live or ahead of its fence");
  if (model_refuses(model, CALL_BLOCK_RETURN)) return MODEL_ERROR;
  block->context->unsettled += block->bytes;
  forget(model, block);
  return STATUS_OK;
}

bool model_blocks_settle(void *context) {
  struct context *own = context;
  if (model_refuses(own->model, CALL_BLOCKS_SETTLE)) return false;
  own->model->held -= own->unsettled;
  own->unsettled = 0;
  return true;
}
