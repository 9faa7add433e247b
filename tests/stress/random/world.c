#include "tests/stress/random/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct world world;
static uint64_t state, card_state;

static uint64_t mix(uint64_t value) {
  value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
  value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return value ^ value >> 32;
}

uint64_t below(uint64_t limit) { return mix(state += UINT64_C(0x9e3779b97f4a7c15)) % limit; }
bool one_in(uint64_t chances) { return below(chances) == 0; }
void digest(uint64_t value) { world.digest = mix(world.digest + value + 1); }
struct device *pick_device(void) {
  return &world.devices[below(world.device_count)];
}
void retire_work(void) { (void)sim_retire_random(&card_state); }

void tell(const char *format, ...) {
  if (!world.verbose) return;
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
}

static void set(const char *name, const char *value) {
  tell("%s=%s", name, value);
  EXPECT(setenv(name, value, 1) == 0);
}

static void set_number(const char *name, uint64_t value, const char *unit) {
  char text[32];
  snprintf(text, sizeof text, "%" PRIu64 "%s", value, unit);
  set(name, text);
}

static void draw_cards(void) {
  static const uint64_t cards[] = {256 * MIB, 256 * MIB, 512 * MIB, GIB, 4 * GIB};
  static const uint64_t versions[] = {13000, 13000, 13000, 12040, 12000};
  world.card = PICK(cards);
  world.device_count = one_in(2) ? 1 : 1 + below(MOST_DEVICES);
  uint64_t version = PICK(versions);
  uint64_t without_pages = below(12);
  world.has_green = version >= 12040;
  set_number("SIM_MEMORY", world.card, "");
  set_number("SIM_DEVICES", world.device_count, "");
  set_number("SIM_DRIVER_VERSION", version, "");
  set_number("SIM_EAGER", one_in(10), "");
  if (without_pages < world.device_count) set_number("SIM_NO_VMM", without_pages, "");
  for (size_t i = 0; i < world.device_count; i++)
    world.devices[i] = (struct device){.ordinal = (CUdevice)i, .has_pages = i != without_pages};
}

static void draw_options(void) {
  static const uint64_t idle_periods[] = {0, 40, 300, 2000, UINT64_MAX};
  static const int fills[] = {-1, -1, -1, -1, 0, 0xff};
  world.pooling = !one_in(10);
  world.postponing = one_in(3);
  world.capacity = one_in(4) ? world.card / 4 * (1 + below(3)) : world.card;
  world.spill = one_in(4) ? world.card / 2 : 0;
  world.idle_ms = PICK(idle_periods);
  world.fill = PICK(fills);
  set("GPUSHIM_MODE", world.pooling ? "pool" : "rescue");
  set("GPUSHIM_FREE", world.postponing ? "async" : "sync");
  set("GPUSHIM_FILL", world.fill < 0 ? "off" : world.fill ? "poison" : "zero");
  set("GPUSHIM_LOG", world.verbose ? "info" : "off");
  if (world.capacity < world.card) set_number("GPUSHIM_LIMIT", world.capacity, "B");
  if (world.spill) set_number("GPUSHIM_SPILL", world.spill, "B");
  if (one_in(10)) set("GPUSHIM_WAIT", "20ms");
  if (world.idle_ms == UINT64_MAX)
    set("GPUSHIM_IDLE", "never");
  else
    set_number("GPUSHIM_IDLE", world.idle_ms, "ms");
}

void world_open(uint64_t seed) {
  static const unsigned ordered[] = {0, 30, 60, 90, 100};
  static const unsigned large[] = {2, 10, 30, 60};
  card_state = state = mix(seed);
  draw_cards();
  draw_options();
  world.ordered_percent = PICK(ordered);
  world.large_percent = PICK(large);
  world.slots = 4 + below(BLOCKS - 3);
  host_on_sleep(retire_work);
  OK(cuInit(0));
  for (struct device *device = world.devices; device < world.devices + world.device_count;
       device++) {
    context_open(device, PRIMARY);
    device->current_pool = &device->pools[DEFAULT_POOL];
    device->current_pool->handle = default_pool(device->ordinal);
  }
}
