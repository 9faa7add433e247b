#include "shim/holdings.h"

#include <inttypes.h>

void holdings_tell_allocation(const struct device *device, enum trace_kind kind,
                              struct block_facts block) {
  trace_allocate(device->card.ordinal, block.address, block.bytes, kind, block.tag);
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "allocate %" PRIu64 " bytes at %#" PRIx64 " on device %d for %s",
             block.bytes, block.address, device->card.ordinal, library_name(block.tag));
}

void holdings_tell_free(const struct device *device, struct block_facts block) {
  trace_free(device->card.ordinal, block.address, block.bytes, block.tag);
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "free %" PRIu64 " bytes at %#" PRIx64 " on device %d", block.bytes,
             block.address, device->card.ordinal);
}

void holding_note_end(void *device, const struct holding *holding) {
  note_free(device, &(struct block_facts){
                        .address = holding->key, .bytes = holding->bytes, .tag = holding->tag});
}

/* The driver reuses the keys of a destroyed context, on any device, before its entries are gone. A
 * free would then take the old entry for the new one. */
static void drop_namesakes(const struct device *own, enum holding_kind kind, uint64_t key) {
  for (struct device *device = devices(); device; device = device->next) {
    struct holding *stale = device == own ? NULL : ledger_open(&device->pool.ledger, kind, key);
    if (stale) ledger_close(&device->pool.ledger, kind, stale, true);
  }
}

CUresult holding_enter(struct device *device, enum holding_kind kind, struct holding holding,
                       CUresult result) {
  holding.charged = lesser(holding.charged, device->card.total);
  if (result == CUDA_SUCCESS && kind != HOLDING_PAGES) drop_namesakes(device, kind, holding.key);
  if (result == CUDA_SUCCESS)
    ledger_add(&device->pool.ledger, kind, holding);
  else
    budget_refund(&device->pool.budget, holding.charged);
  return result;
}

struct departure holding_before_free(enum holding_kind kind, uint64_t key) {
  for (struct device *device = devices(); device; device = device->next) {
    struct holding *holding = ledger_open(&device->pool.ledger, kind, key);
    if (holding) return (struct departure){device, holding, kind, holding->bytes};
  }
  return (struct departure){0};
}

CUresult holding_after_free(const struct departure *departure, CUresult result) {
  flush_progress();
  if (!departure->device) return result;
  ledger_close(&departure->device->pool.ledger, departure->kind, departure->holding,
               result == CUDA_SUCCESS);
  return result;
}
