#include "shim/hooks/forward.h"

#include "shim/rescue/flush.h"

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

CUresult holding_try(struct device *device, enum holding_kind kind, struct holding *holding,
                     holding_maker *make, const void *arguments) {
  holding->charged = lesser(holding->charged, device->card.total);
  if (!budget_charge(&device->pool.budget, holding->charged, 0)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = make(arguments, holding);
  if (result != CUDA_SUCCESS) {
    budget_refund(&device->pool.budget, holding->charged);
    return result;
  }
  if (kind != HOLDING_PAGES) drop_namesakes(device, kind, holding->key);
  ledger_add(&device->pool.ledger, kind, *holding);
  return CUDA_SUCCESS;
}

CUresult holding_create(struct call call, enum holding_kind kind, struct holding *holding,
                        holding_maker *make, const void *arguments) {
  call.bytes = holding->bytes;
  call.library = holding->tag;
  struct rescue rescue;
  rescue_begin(&rescue, call);
  CUresult result = CUDA_SUCCESS;
  do result = holding_try(call.device, kind, holding, make, arguments);
  while (rescue_again(&rescue, result));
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
