#include "shim/neighbours/shown_card.h"

#include "pool/pool.h"
#include "shim/base/sizes.h"
#include "shim/neighbours/host_room.h"
#include "shim/options/options.h"

#include <inttypes.h>

uint64_t shown_card_size(int ordinal, uint64_t total, uint64_t for_the_job) {
  if (options.card <= for_the_job) return for_the_job;
  uint64_t on_host = host_room_now(options.spill.is_auto ? RESERVE_FIFTH : RESERVE_LEAST).most;
  uint64_t ceiling = options.spill.is_auto ? UINT64_MAX : amount_bytes(options.spill, total);
  uint64_t largest = plus(for_the_job, lesser(on_host, ceiling));
  if (options.card <= largest) return options.card;
  bool is_large = largest >= 8 * GIB;
  log_line(LOG_LEVEL_ERROR,
           "a card of %s is refused: device %d has %s, and %s %s more; the largest is --card "
           "%" PRIu64 "%c",
           size_text(options.card).text, ordinal, size_text(for_the_job).text,
           ceiling < on_host ? "GPUSHIM_SPILL allows" : "the host can back",
           size_text(largest - for_the_job).text, largest / (is_large ? GIB : MIB),
           is_large ? 'G' : 'M');
  return 0;
}
