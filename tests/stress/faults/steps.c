#include "include/gpushim.h"
#include "tests/stress/faults/sweep.h"

static struct block blocks[64];
static size_t block_count;

static struct block *adopt(CUdeviceptr address, size_t bytes, CUstream stream) {
  EXPECT(address && block_count < COUNT(blocks));
  for (const struct block *other = blocks; other < blocks + block_count; other++)
    if (other->address && address < other->address + other->bytes &&
        other->address < address + bytes)
      fail(HERE, "the block at %#llx overlaps the live one at %#llx", address, other->address);
  struct block *block = &blocks[block_count++];
  *block = (struct block){address, bytes, (uint8_t)block_count};
  STEP(sim_paint(stream, address, bytes, block->owner, block->owner));
  return block;
}

struct block *plain(size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  STEP(cuMemAlloc(&address, bytes));
  return adopt(address, bytes, stream);
}

struct block *ordered(size_t bytes, CUmemoryPool pool, CUstream stream) {
  CUdeviceptr address = 0;
  STEP(pool ? cuMemAllocFromPoolAsync(&address, bytes, pool, stream)
            : cuMemAllocAsync(&address, bytes, stream));
  return adopt(address, bytes, stream);
}

struct block *either(size_t bytes, CUstream stream) {
  return in_arena() ? ordered(bytes, NULL, stream) : plain(bytes, stream);
}

void verify(const struct block *block, CUstream stream) {
  spare();
  OK(sim_check(stream, block->address, block->bytes, block->owner, block->owner));
  expose();
}

void free_plain(struct block *block, CUstream stream) {
  verify(block, stream);
  STEP(cuMemFree(block->address));
  block->address = 0;
}

void free_ordered(struct block *block, CUstream stream) {
  verify(block, stream);
  STEP(cuMemFreeAsync(block->address, stream));
  block->address = 0;
}

void free_either(struct block *block, CUstream stream) {
  (in_arena() ? free_ordered : free_plain)(block, stream);
}

static void expect_empty(CUdevice device) {
  OK(cuCtxSynchronize());
  if (sim_host_bytes()) host_pass(200); /* buffers stay until a tick finds the streams idle */
  (void)gpushim_trim(device);
  struct gpushim_counters counters;
  (void)gpushim_read_counters(device, &counters);
  EQUAL(counters.live, 0);
  EQUAL(counters.pending, 0);
  EQUAL(counters.idle, 0);
  EQUAL(counters.held, 0);
  EQUAL(counters.spilled, 0);
}

static void expect_whole_card(CUdevice device) {
  size_t whole = 0;
  OK(cuDeviceTotalMem(&whole, device));
  CUdeviceptr address = allocate(whole);
  use(address, whole, NULL);
  OK(cuMemFree(address));
  address = allocate_on(5 * MIB, NULL);
  use(address, 5 * MIB, NULL);
  OK(cuMemFreeAsync(address, NULL));
  expect_empty(device);
  EQUAL(taken_from(device), 0);
}

void expect_recovery(void) {
  int devices = 0;
  OK(cuDeviceGetCount(&devices));
  start();
  (void)sim_retire_all();
  for (const struct block *block = blocks; block < blocks + block_count; block++) {
    if (!block->address) continue;
    expect_bytes(block->address, block->bytes, block->owner, NULL);
    OK(cuMemFree(block->address));
  }
  for (CUdevice device = 0; device < devices; device++) {
    use_device(device);
    expect_empty(device);
    expect_whole_card(device);
  }
  sim_objects left = sim_count_objects();
  EQUAL(left.blocks + left.pool_blocks, 0);
  EQUAL(left.mappings + left.handles, 0);
  AT_MOST(left.reservations, (size_t)devices + sim_failures()); /* a refused free of addresses */
  EQUAL(sim_host_bytes(), 0);
}
