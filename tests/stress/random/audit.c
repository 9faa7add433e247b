/* The promises about memory, held against the program's own list of blocks. */
#include "include/gpushim.h"
#include "tests/stress/random/world.h"

#include <inttypes.h>

#define PAGE (2 * MIB)
#define LARGEST_PAGE (64 * MIB)
#define DRIVER_CHUNK (32 * MIB)

#define EACH_BLOCK(block, on)                                                                      \
  for (const struct block *(block) = world.blocks; (block) < world.blocks + BLOCKS; (block)++)     \
    if ((block)->address && (block)->device == (on))
#define EACH_DEVICE(name)                                                                          \
  for (struct device * (name) = world.devices; (name) < world.devices + world.device_count;        \
       (name)++)

uint64_t live_bytes(const struct device *device) {
  uint64_t bytes = 0;
  EACH_BLOCK(block, device) bytes += block->bytes;
  return bytes;
}

static uint64_t page_of(const struct block *block) {
  return world.spill || !block->owner ? LARGEST_PAGE : PAGE;
}

/* The most that the live blocks can keep from other use: the pages they touch, and their slack.
 * The driver's own pools promise no bound. */
static uint64_t pinned_bytes(const struct device *device) {
  uint64_t bytes = world.card / 100;
  EACH_BLOCK(block, device)
  bytes += block->in_chunks ? world.card : block->bytes + 2 * page_of(block);
  return bytes;
}

static struct gpushim_counters counters_of(const struct device *device) {
  struct gpushim_counters counters;
  (void)gpushim_read_counters(device->ordinal, &counters);
  return counters;
}

void audit_new_block(const struct block *block) {
  EXPECT(block->address && block->address % 512 == 0);
  for (const struct block *other = world.blocks; other < world.blocks + BLOCKS; other++)
    if (other->address && block->address < other->address + other->bytes &&
        other->address < block->address + block->bytes)
      fail(HERE, "block %" PRIu64 " overlaps block %" PRIu64, block->serial, other->serial);
  AT_MOST(live_bytes(block->device) + block->bytes, world.capacity + world.spill);
}

/* Where the block cache is alone, all that is held is its own. It has just had its chance to evict,
 * and can pass its bound only with memory that is not idle. */
void audit_cache_bound(const struct device *device) {
  if (world.ordered_percent || world.spill || world.postponing) return;
  uint64_t uncached = 0;
  EACH_BLOCK(block, device) {
    if (block->in_green) uncached += block->bytes;
    /* A small block is charged for its whole page. */
    if (block->in_green || block->bytes < PAGE) uncached += PAGE;
  }
  struct gpushim_counters counters = counters_of(device);
  if (counters.idle)
    AT_MOST(counters.held, counters.pending + device->peak_live + device->peak_live / 4 +
                               world.card / 50 + uncached + PAGE);
}

void audit_refusal(const struct device *device, uint64_t bytes) {
  AT_LEAST(pinned_bytes(device) + bytes + DRIVER_CHUNK, world.capacity);
}

static void audit_pool(const struct device *device, const struct pool *pool) {
  uint64_t used = 0;
  EACH_BLOCK(block, device) used += block->pool == pool ? block->bytes : 0;
  EQUAL(pool_attribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), used);
  AT_LEAST(pool_attribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_HIGH), used);
  AT_LEAST(pool_attribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), used);
}

static void audit_counters(const struct device *device) {
  struct gpushim_counters counters = counters_of(device);
  digest(counters.held + counters.pending);
  EQUAL(counters.live, live_bytes(device));
  EQUAL(counters.allocations, device->allocations);
  BETWEEN(counters.peak_held, counters.held, world.capacity);
  BETWEEN(counters.peak_spilled, counters.spilled, world.spill);
  AT_MOST(counters.live + counters.idle, counters.held + counters.spilled);
  AT_MOST(counters.held, taken_from(device->ordinal) + counters.pending);
}

static void audit_room(struct device *device) {
  size_t room = 0;
  size_t total = 0;
  (void)enter(pick_place(device, NULL));
  OK(cuMemGetInfo(&room, &total));
  digest(room);
  EQUAL(total, world.capacity);
  AT_MOST(room + live_bytes(device), world.capacity + counters_of(device).spilled);
  if (world.capacity == world.card) AT_LEAST(room, sim_free_bytes(device->ordinal));
}

void audit_accounts(void) {
  struct device *device = pick_device();
  uint64_t part = below(3);
  if (part == 0) audit_counters(device);
  if (part == 1) audit_pool(device, pick_pool(device));
  if (part == 2) audit_room(device);
}

static bool asks_to_keep(const struct device *device) {
  for (size_t i = 0; i < POOLS; i++)
    if (device->pools[i].threshold) return true;
  return false;
}

void audit_idle_release(void) {
  if (world.idle_ms == UINT64_MAX) return;
  finish_all_work();
  host_pass(world.idle_ms * 3 / 2 + 20);
  EACH_DEVICE(device) {
    EQUAL(counters_of(device).pending, 0);
    if (asks_to_keep(device)) continue;
    AT_MOST(taken_from(device->ordinal), live_bytes(device) ? pinned_bytes(device) : 0);
  }
}

void audit_empty_cards(void) {
  EACH_DEVICE(device) {
    (void)enter(pick_place(device, NULL));
    OK(cuMemFree(allocate(world.capacity)));
    device->allocations++;
    device->peak_live = world.capacity;
  }
  finish_all_work();
  (void)gpushim_trim(GPUSHIM_ALL_DEVICES);
  EACH_DEVICE(device) {
    struct gpushim_counters counters = counters_of(device);
    EQUAL(counters.live + counters.pending + counters.idle, 0);
    EQUAL(counters.held + counters.spilled, 0);
    EQUAL(counters.frees, counters.allocations);
  }
  sim_objects left = sim_count_objects();
  EQUAL(left.blocks + left.pool_blocks + left.mappings + left.handles, 0);
}
