#include "shim/cuda/paging/room.h"

#include "shim/base/clock.h"
#include "shim/base/sizes.h"
#include "shim/cuda/device.h"
#include "shim/neighbours/asks.h"
#include "shim/options/options.h"

#define WAIT_INTERVAL (5 * MILLISECOND)

/* No lock is needed: the pool calls room_seek and room_wait from one thread at a time. */
static struct seeker {
  struct appeal appeal;
  struct waiter place;
} seekers[DEVICES_MAX];

uint64_t room_promised(void *device) {
  return neighbours_promised(&((const struct device *)device)->card);
}

uint64_t room_seek(void *token, uint64_t bytes) {
  struct device *device = token;
  struct seeker *seeker = &seekers[device->card.ordinal];
  struct appeal *appeal = &seeker->appeal;
  if (!bytes) {
    ask_withdraw(&appeal->ask);
    neighbours_leave(&seeker->place);
    *appeal = (struct appeal){0};
    return 0;
  }
  /* The card is asked after the neighbour, so that an answer comes with the room that it made. */
  bool is_open = appeal_poll(appeal);
  uint64_t lack = minus(bytes, minus(pool_card_room(device->pool), room_promised(device)));
  if (seeker->place.serial) neighbours_claim(&seeker->place, &device->card, bytes);
  appeal->takes_caches = true;
  if (!is_open && lack) (void)appeal_begin(appeal, &device->card, &seeker->place, bytes, lack);
  return appeal_expects(appeal, &device->card, lack);
}

static uint64_t obtainable(struct device *device) {
  uint64_t offer = neighbours_offer(&device->card);
  return plus(offer, pool_card_room(device->pool));
}

/* The process keeps its place in the queue of waiters until room_seek is called with 0 bytes. */
void room_wait(void *token, uint64_t bytes) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  struct device *device = token;
  struct waiter *place = &seekers[device->card.ordinal].place;
  if (!options.wait || minus(obtainable(device), room_promised(device)) >= bytes) return;
  if (!atomic_flag_test_and_set(&said))
    log_line(LOG_LEVEL_WARN,
             "waiting up to %s for other processes to free memory on device %d: %s has to come "
             "back after a sleep",
             time_text(options.wait).text, device->card.ordinal, size_text(bytes).text);
  uint64_t start = clock_now();
  neighbours_join(place, &device->card, bytes, pool_totals(device->pool).held);
  for (; clock_now() - start < options.wait; clock_sleep(WAIT_INTERVAL)) {
    uint64_t room = obtainable(device);
    enum verdict verdict = neighbours_poll(place, room);
    if (verdict == VERDICT_YIELD || (verdict == VERDICT_TRY && room >= bytes)) break;
  }
  atomic_fetch_add(&device->waited_ns, clock_now() - start);
}
