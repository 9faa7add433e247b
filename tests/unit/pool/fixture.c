#include "tests/unit/pool/fixture.h"

struct rig *rig;

void start_with(struct pool_settings settings) {
  finish();
  rig = rig_create(settings, 1);
}

void start(void) { start_with(rig_settings(CARD)); }

void finish(void) {
  if (rig) rig_destroy(rig);
  rig = NULL;
}

uint64_t get(int stream, uint64_t bytes) {
  uint64_t address = rig_allocate(rig, stream, bytes);
  cr_assert(address, "a request for %zu bytes ended with %d", (size_t)bytes, rig->status);
  return address;
}

void put(int stream, uint64_t address) { cr_assert_eq(rig_free(rig, stream, address), STATUS_OK); }

uint64_t leave_pending(int stream, uint64_t bytes) {
  uint64_t address = get(stream, bytes);
  rig_use(rig, stream, address);
  put(stream, address);
  return address;
}

void leave_idle(int stream, size_t count, uint64_t bytes) {
  for (size_t i = 0; i < count; i++) (void)get(stream, bytes);
  for (size_t i = 0; i < count; i++) put(stream, rig->blocks[rig->count - 1].address);
  if (stream != NO_STREAM) rig_synchronize(rig, stream);
  pool_collect(rig->pool);
}
