/* Writing blocks and reading them back, with memsets and copies only. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

void paint(Block *block) {
  CUstream stream = block_move(block, block->stream);
  block->painted =
      note_code("paint", cuMemsetD8Async(block->address, (uint8_t)below(256), block->size, stream));
}

uint64_t checksum(Block *block) {
  if (!block->painted) return 0;
  size_t bytes = smaller(block->size, WINDOW / 4);
  size_t last = block->size - bytes;
  const size_t offsets[] = {0, last, below(last + 1)};
  CUstream stream = block_move(block, block->stream);
  for (size_t i = 0; i < COUNT(offsets); i++)
    EXPECT(cuMemcpyDtoHAsync(world.pinned + i * bytes, block->address + offsets[i], bytes, stream));
  EXPECT(cuStreamSynchronize(stream));
  uint64_t sum = 0xcbf29ce484222325U;
  for (size_t i = 0; i < COUNT(offsets) * bytes; i++)
    sum = (sum ^ world.pinned[i]) * 0x100000001b3U;
  return sum;
}

/* Favours the ends, where checksums look. */
static size_t pick_offset(const Block *block, size_t bytes) {
  size_t last = block->size - bytes;
  const size_t offsets[] = {0, last, below(last + 1)};
  return PICK(offsets);
}

void write_block(void) {
  Block *block = pick_block();
  if (!block) return;
  size_t stream = below(STREAMS);
  bool from_host = one_in(2);
  size_t bytes = 1 + below(from_host ? smaller(block->size, WINDOW) : block->size);
  size_t offset = pick_offset(block, bytes);
  announce("write:%s size=%zu offset=%zu bytes=%zu stream=%s", block->store, block->size, offset,
           bytes, stream_names[stream]);
  CUstream handle = block_move(block, stream);
  if (!block->painted) paint(block);
  if (!from_host) {
    note_code("memset",
              cuMemsetD8Async(block->address + offset, (uint8_t)below(256), bytes, handle));
    return;
  }
  /* The driver has read pageable memory by the time that the call returns. */
  uint8_t data[WINDOW];
  for (size_t i = 0; i < bytes; i++) data[i] = (uint8_t)below(256);
  note_code("copy", cuMemcpyHtoDAsync(block->address + offset, data, bytes, handle));
}

void copy_block(void) {
  Block *from = pick_block();
  if (!from) return;
  Block *to = pick_block();
  if (to == from || to->context != from->context) {
    read_block();
    return;
  }
  size_t stream = below(STREAMS);
  size_t bytes = 1 + below(smaller(from->size, to->size));
  announce("copy from=%s to=%s bytes=%zu stream=%s", from->store, to->store, bytes,
           stream_names[stream]);
  if (!from->painted) paint(from);
  if (!to->painted) paint(to);
  CUdeviceptr source = from->address + pick_offset(from, bytes);
  CUdeviceptr target = to->address + pick_offset(to, bytes);
  block_move(from, stream);
  note_code("code", cuMemcpyDtoDAsync(target, source, bytes, block_move(to, stream)));
}

void read_block(void) {
  Block *block = pick_block();
  if (!block) return;
  size_t stream = below(STREAMS);
  announce("read:%s size=%zu stream=%s", block->store, block->size, stream_names[stream]);
  if (!block->painted) paint(block);
  block_move(block, stream);
  note("checksum", "%" PRIx64, checksum(block));
}

/* Goes one byte into the block's rounding, where a call that is let through harms nobody. */
void overrun_block(void) {
  Block *block = pick_block();
  if (!block) return;
  if (block->size % 256 == 0) {
    read_block();
    return;
  }
  announce("overrun:%s size=%zu", block->store, block->size);
  CUstream stream = block_move(block, block->stream);
  CUdeviceptr last = block->address + block->size - 1;
  note_code("past_end", one_in(2) ? cuMemsetD8Async(last, 0, 2, stream)
                                  : cuMemcpyHtoDAsync(last, "\0", 2, stream));
  paint(block);
}
