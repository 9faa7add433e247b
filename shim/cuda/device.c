#include "shim/cuda/device.h"

#include "shim/base/clock.h"
#include "shim/base/sizes.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/mempool.h"
#include "shim/cuda/paging/blind.h"
#include "shim/driver/host_locations.h"
#include "shim/options/options.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct device *_Atomic device_list;
struct device_listener device_listener;
atomic_bool has_blocking_streams;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_begun;

struct device *device_find(CUdevice ordinal) {
  struct device *device = devices();
  while (device && device->card.ordinal != ordinal) device = device->next;
  return device;
}

bool device_exists(CUdevice ordinal) {
  int count = 0;
  return driver_table.cuDeviceGetCount(&count) == CUDA_SUCCESS && ordinal >= 0 && ordinal < count;
}

uint64_t device_limit(uint64_t total) {
  return options.limit.value ? greater(amount_bytes(options.limit, total), 1) : UINT64_MAX;
}

/* False if the driver gave no answer. */
static bool ask(CUdevice ordinal, CUdevice_attribute attribute, bool *supported) {
  int value = 0;
  CUresult result = driver_table.cuDeviceGetAttribute(&value, attribute, ordinal);
  *supported = value;
  return result == CUDA_SUCCESS;
}

/* The arena's addresses count against `ulimit -v`, where the program may need them itself. */
static bool arena_can_work(CUdevice ordinal) {
  struct rlimit addresses;
  if (getrlimit(RLIMIT_AS, &addresses) != 0 || addresses.rlim_cur != RLIM_INFINITY) return false;
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
  size_t granularity = 0;
  return driver_table.cuMemGetAllocationGranularity(
             &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
         granularity && SLOT_BYTES % granularity == 0;
}

bool device_refuses_host_pages(struct device *device) {
  CUdevice ordinal = device->card.ordinal;
  if (device->host_probe == PROBE_NOT_MADE)
    device->host_probe = host_pages_are_offered(ordinal) && host_pages_are_refused(ordinal)
                             ? PROBE_REFUSED
                             : PROBE_PASSED;
  return device->host_probe == PROBE_REFUSED;
}

/* Why the card cannot spill, or null if it can. Creates a test page only if `is_wanted`. */
static const char *obstacle_to_spilling(struct device *device, bool is_wanted) {
  CUdevice ordinal = device->card.ordinal;
  bool is_integrated = false;
  if (options.mode == MODE_RESCUE) return "nothing spills with GPUSHIM_MODE=rescue";
  if (!device->has_arena)
    return "it needs virtual memory management, stream-ordered pools and no `ulimit -v`";
  if (ask(ordinal, CU_DEVICE_ATTRIBUTE_INTEGRATED, &is_integrated) && is_integrated)
    return "an integrated GPU's memory is the host's already";
  if (!host_pages_are_offered(ordinal)) return "its driver has no host pages";
  if (is_wanted && device_refuses_host_pages(device))
    return HOST_PAGES_REFUSED "; to allow them, " HOST_PAGES_CURE;
  return NULL;
}

static bool describe_card(CUdevice ordinal, struct card *card) {
  size_t total = 0;
  CUuuid uuid;
  if (driver_table.cuDeviceTotalMem_v2(&total, ordinal) != CUDA_SUCCESS || !total ||
      driver_table.cuDeviceGetUuid_v2(&uuid, ordinal) != CUDA_SUCCESS)
    return false;
  uint64_t limit = device_limit(total);
  *card = (struct card){.ordinal = ordinal, .total = total, .limit = limit < total ? limit : 0};
  memcpy(card->uuid, uuid.bytes, sizeof card->uuid);
  (void)driver_table.cuDeviceGetName(card->name, sizeof card->name - 1, ordinal);
  return true;
}

/* The bandwidth of the card's memory, in bytes per ms. Its clock is in kHz, and each cycle makes
 * two transfers. */
static uint64_t card_rate(CUdevice ordinal) {
  int clock = 0;
  int bits = 0;
  (void)driver_table.cuDeviceGetAttribute(&clock, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, ordinal);
  (void)driver_table.cuDeviceGetAttribute(&bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
                                          ordinal);
  return clock > 0 && bits > 0 ? 2 * (uint64_t)clock * (uint64_t)bits / 8 : GIB;
}

static struct device *create(CUdevice ordinal, bool unmaps) {
  struct card card;
  bool has_mempools = false;
  bool has_pages = false;
  if (!describe_card(ordinal, &card) ||
      !ask(ordinal, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &has_mempools) ||
      !ask(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &has_pages))
    return NULL;
  struct device *device = calloc(1, sizeof *device);
  if (!device) return NULL;
  device->card = card;
  device->created_at = clock_now();
  /* Without stream-ordered frees, a cached block could not go back while kernels run. */
  device->caches = (options.mode == MODE_POOL || options.mode == MODE_FIT) && has_mempools;
  device->has_arena = device->caches && has_pages && arena_can_work(ordinal);
  bool wants_host = options.mode == MODE_FIT || options.spill.value;
  const char *obstacle = obstacle_to_spilling(device, wants_host);
  device->can_spill = !obstacle;
  uint64_t spill = device->can_spill ? amount_bytes(options.spill, card.total) : 0;
  bool fits = options.mode == MODE_FIT && device->can_spill && (spill || options.spill.is_auto);
  if (fits && options.spill.is_auto) {
    device->host_reserve = RESERVE_FIFTH;
    spill = host_room_now(RESERVE_FIFTH).most;
  }
  device->fits = fits;
  if (spill)
    (void)ask(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
              &device->lends);
  if (wants_host && obstacle)
    log_line(LOG_LEVEL_WARN, "%s on device %d: %s",
             options.mode == MODE_FIT ? "GPUSHIM_MODE=fit cannot help" : "GPUSHIM_SPILL is ignored",
             ordinal, obstacle);
  /* Buffer ids are unique in the process, and far above the driver's. */
  device->pool =
      pool_create(&cuda_backend, device,
                  (struct pool_settings){.total = card.total,
                                         .limit = card.limit ? card.limit : UINT64_MAX,
                                         .spill = lesser(spill, 4096 * GIB),
                                         .idle = options.idle,
                                         .drain_timeout = options.drain_timeout,
                                         .serial_base = (uint64_t)(ordinal + 1) << 48,
                                         .own_access = UINT64_C(1) << ordinal,
                                         .card_rate = card_rate(ordinal),
                                         .unmaps = fits && unmaps,
                                         .fits = fits,
                                         .may_cover = device->can_spill && options.spill.is_auto});
  if (!device->pool) {
    free(device);
    return NULL;
  }
  if (has_mempools) mempools_adopt_default(device);
  log_line(LOG_LEVEL_INFO, "device %d, %s, %s: block cache %s, arena %s", ordinal, card.name,
           size_text(card.total).text, device->caches ? "on" : "off",
           device->has_arena ? "on" : "off");
  device_listener.created(device);
  return device;
}

struct device *device_get(CUdevice ordinal) {
  struct device *device = device_find(ordinal);
  if (device || ordinal < 0 || ordinal >= DEVICES_MAX) return device;
  has_begun = true;
  bool unmaps = options.mode == MODE_FIT && !work_needs_mapped_pages();
  pthread_mutex_lock(&creation_lock);
  if (!(device = device_find(ordinal)) && (device = create(ordinal, unmaps))) {
    device->next = devices();
    device_list = device;
  }
  has_begun = devices() != NULL;
  pthread_mutex_unlock(&creation_lock);
  if (device) device_listener.running();
  return device;
}

struct device *device_at(CUmemLocation location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return device_get(location.id);
  if ((int)location.type != LOCATION_LOCALITY_DOMAIN) return NULL;
  /* In place of the id are two bytes: the device, then the domain. */
  uint8_t ordinal = 0;
  memcpy(&ordinal, &location.id, sizeof ordinal);
  return device_get(ordinal);
}

CUresult device_add_peer(struct device *device, CUdevice peer) {
  if (peer < 0 || peer >= DEVICES_MAX) return CUDA_ERROR_NOT_SUPPORTED;
  uint64_t bit = UINT64_C(1) << peer;
  if (peer == device->card.ordinal || atomic_fetch_or(&device->peers, bit) & bit)
    return CUDA_SUCCESS;
  int status = pool_regrant(device->pool);
  if (status != STATUS_OK) atomic_fetch_and(&device->peers, ~bit);
  return (CUresult)status;
}

void device_admit_plain_peers(struct device *device) {
  for (uint64_t bits = device->plain_peers & ~device->peers; bits; bits &= bits - 1)
    (void)device_add_peer(device, __builtin_ctzll(bits));
}

struct counters device_counters(struct device *device) {
  struct totals totals = pool_totals(device->pool);
  struct traffic traffic = pool_traffic(device->pool);
  return (struct counters){.live = totals.live,
                           .pending = totals.pending + totals.forwarded,
                           .idle = totals.idle,
                           .held = totals.held,
                           .spilled = totals.spilled,
                           .peak_held = totals.peak_held,
                           .peak_spilled = totals.peak_spilled,
                           .allocations = totals.allocations,
                           .frees = totals.frees,
                           .rescues = gauge_read(&device->rescues),
                           .failures = gauge_read(&device->failures),
                           .waited_ns = gauge_read(&device->waited_ns),
                           .moved = totals.moved,
                           .paused_ns = totals.paused_ns,
                           .peak_need = traffic.peak_need,
                           .peak_host = traffic.peak_host,
                           .stalled_ns = traffic.stalled_ns,
                           .in_place_ns = traffic.in_place_ns,
                           .run_ns = clock_now() - device->created_at,
                           .later_ns = traffic.later_ns,
                           .later_wait_ns = traffic.later_wait_ns,
                           .traffic_young = traffic.by_kind[DATA_YOUNG],
                           .traffic_unchanged = traffic.by_kind[DATA_UNCHANGED],
                           .traffic_changing = traffic.by_kind[DATA_CHANGING],
                           .traffic_growing = traffic.by_kind[DATA_GROWING],
                           .batch_need = traffic.batch_need,
                           .other_need = traffic.other_need,
                           .searches = device->has_searched};
}

bool device_describe(int ordinal, struct card *card, struct counters *counters) {
  struct device *device = device_find(ordinal);
  if (!device) return false;
  *card = device->card;
  *counters = device_counters(device);
  return true;
}

uint64_t device_trim(int ordinal) {
  host_locations_trim();
  uint64_t released = 0;
  for (struct device *device = devices(); device; device = device->next) {
    if (ordinal >= 0 && ordinal != device->card.ordinal) continue;
    pool_collect(device->pool);
    released += pool_release(device->pool, UINT64_MAX);
  }
  return released;
}

uint64_t device_compact(int ordinal) {
  uint64_t released = device_trim(ordinal);
  for (struct device *device = devices(); device; device = device->next) {
    if (ordinal >= 0 && ordinal != device->card.ordinal) continue;
    uint64_t returned = pool_returned(device->pool);
    if (pool_compact(device->pool, UINT64_MAX, clock_now() + 20 * MILLISECOND) == STATUS_OK)
      released += pool_returned(device->pool) - returned;
    pool_release_host_pages(device->pool);
  }
  return released;
}

bool devices_after_fork(void) {
  bool had_any = has_begun || devices();
  device_list = NULL;
  return had_any;
}
