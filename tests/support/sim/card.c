/* The finite things: each card's bytes, the host's, device addresses, and chunks cut into blocks.
 */
#include "tests/support/sim/driver.h"

/* Below where Linux and the sanitizers put host memory, so that the two never look alike. */
#define FIRST_ADDRESS ((uint64_t)0x11 << 40)
#define END_ADDRESS ((uint64_t)0x50 << 40)

Device devices[MAX_DEVICES];
static uint64_t host_used;
static Node *addresses;
static uint64_t synchronizes;

CUresult check_device(int device) {
  return device >= 0 && device < config.device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static uint64_t room(const Device *device) {
  return config.card_bytes -
         smaller(config.card_bytes, device->used + ledger_used_by_others(device->card));
}

uint64_t card_free(int device) {
  ledger_lock();
  uint64_t bytes = room(&devices[device]);
  ledger_unlock();
  return bytes;
}

static bool try_charge(Device *device, uint64_t bytes) {
  ledger_lock();
  bool fits = bytes <= room(device) && room(device) - bytes >= config.margin_bytes;
  if (fits) {
    device->used += bytes;
    ledger_publish(device->card, device->used);
  }
  ledger_unlock();
  return fits;
}

CUresult card_charge(int device, uint64_t bytes) {
  if (device == HOST) {
    if (bytes > config.host_bytes - host_used) return CUDA_ERROR_OUT_OF_MEMORY;
    host_used += bytes;
    return CUDA_SUCCESS;
  }
  if (!bytes || try_charge(&devices[device], bytes)) return CUDA_SUCCESS;
  pools_trim(device);
  return try_charge(&devices[device], bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void card_refund(int device, uint64_t bytes) {
  if (device == HOST) {
    host_used -= bytes;
  } else if (bytes) {
    devices[device].used -= bytes;
    ledger_lock();
    ledger_publish(devices[device].card, devices[device].used);
    ledger_unlock();
  }
}

uint64_t addresses_take(uint64_t size, uint64_t alignment) {
  static bool opened;
  if (!opened) space_give(&addresses, FIRST_ADDRESS, END_ADDRESS - FIRST_ADDRESS);
  opened = true;
  if (size > END_ADDRESS || alignment > END_ADDRESS) return 0;
  uint64_t margin = alignment - PAGE;
  uint64_t taken = space_take(&addresses, size + margin);
  if (!taken) return 0;
  uint64_t start = round_up(taken, alignment);
  space_give(&addresses, taken, start - taken);
  space_give(&addresses, start + size, margin - (start - taken));
  return start;
}

void addresses_give(uint64_t start, uint64_t size) { space_give(&addresses, start, size); }

static uint64_t hosts_page;

void sim_leave_to_the_host(CUdeviceptr address) {
  LOCK();
  hosts_page = address / PAGE;
}

bool is_device_address(uint64_t address) {
  return address >= FIRST_ADDRESS && address < END_ADDRESS && address / PAGE != hosts_page;
}

static bool heap_open(Heap *heap) {
  heap->span = round_up(2 * config.card_bytes, heap->chunk);
  heap->base = addresses_take(heap->span, heap->chunk);
  if (!heap->base) return false;
  heap->chunks = allocate(heap->span / heap->chunk, sizeof *heap->chunks);
  space_give(&heap->space, heap->base, heap->span);
  return true;
}

void heap_close(Heap *heap) {
  if (!heap->chunks) return;
  card_refund(heap->device, heap->reserved);
  heap->reserved = heap->idle = heap->top = 0;
  space_take(&heap->space, heap->span);
  addresses_give(heap->base, heap->span);
  free(heap->chunks);
  heap->chunks = NULL;
}

static CUresult charge_chunks(Heap *heap, size_t first, size_t end) {
  uint64_t missing = 0;
  for (size_t i = first; i < end; i++) {
    if (!heap->chunks[i].users)
      missing += heap->chunk;
    else if (heap->chunks[i].users++ == 1)
      heap->idle -= heap->chunk;
  }
  /* The chunks that are there have their new user already, so no trim takes them. */
  if (heap->cap && heap->reserved + missing > heap->cap) heap_trim(heap, 0);
  CUresult result = heap->cap && heap->reserved + missing > heap->cap
                        ? CUDA_ERROR_OUT_OF_MEMORY
                        : card_charge(heap->device, missing);
  for (size_t i = first; i < end; i++) {
    if (result == CUDA_SUCCESS && !heap->chunks[i].users) heap->chunks[i].users = 2;
    if (result != CUDA_SUCCESS && heap->chunks[i].users && --heap->chunks[i].users == 1)
      heap->idle += heap->chunk;
  }
  TRY(result);
  heap->reserved += missing;
  heap->top = larger(heap->top, end);
  return CUDA_SUCCESS;
}

CUresult heap_take(Heap *heap, uint64_t size, uint64_t *address) {
  if (!heap->chunks && !heap_open(heap)) return CUDA_ERROR_OUT_OF_MEMORY;
  uint64_t start = space_take(&heap->space, size);
  if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
  uint64_t offset = start - heap->base;
  CUresult result =
      charge_chunks(heap, offset / heap->chunk, (offset + size - 1) / heap->chunk + 1);
  if (result == CUDA_SUCCESS)
    *address = start;
  else
    space_give(&heap->space, start, size);
  return result;
}

void heaps_observe_frees(void) { synchronizes++; }

void heap_give(Heap *heap, uint64_t address, uint64_t size, bool in_stream_order) {
  uint64_t offset = address - heap->base;
  for (size_t i = offset / heap->chunk; i <= (offset + size - 1) / heap->chunk; i++) {
    if (--heap->chunks[i].users == 1) heap->idle += heap->chunk;
    if (in_stream_order) heap->chunks[i].freed_in = synchronizes + 1;
  }
  space_give(&heap->space, address, size);
}

void heap_trim(Heap *heap, uint64_t keep) {
  uint64_t before = heap->reserved;
  for (size_t i = heap->top; i-- > 0 && heap->idle && heap->reserved - heap->chunk >= keep;) {
    if (heap->chunks[i].users != 1 || heap->chunks[i].freed_in > synchronizes) continue;
    heap->chunks[i].users = 0;
    heap->idle -= heap->chunk;
    heap->reserved -= heap->chunk;
  }
  while (heap->top && !heap->chunks[heap->top - 1].users) heap->top--;
  card_refund(heap->device, before - heap->reserved);
}

size_t sim_free_bytes(int device) {
  LOCK();
  if (check_device(device)) die("there is no device %d", device);
  return card_free(device);
}

size_t sim_total_bytes(int device) {
  LOCK();
  if (check_device(device)) die("there is no device %d", device);
  return config.card_bytes;
}

size_t sim_host_bytes(void) {
  LOCK();
  return host_used;
}
