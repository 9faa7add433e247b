#include "shim/neighbours/order.h"

#include "pool/units.h"

static const struct party *end(const struct parties *queue) {
  return queue->parties + queue->count;
}

/* What a context takes, which no record counts. Too high a guess would fail a request that could
 * be served, and too low a guess only lets it wait to its deadline, so small cards get less. */
static uint64_t context_bytes(uint64_t total) { return lesser(total / 64, 512 * MIB); }

bool order_is_possible(uint64_t total, const struct party *waiter) {
  return waiter->wanted <= minus(total, waiter->holds);
}

/* An impossible request is about to fail by itself: nobody queues behind it or fails for it. */
static bool is_queued(const struct parties *queue, const struct party *party) {
  return party->is_waiting && order_is_possible(queue->total, party);
}

static bool is_before(const struct party *a, const struct party *b) {
  if (a->joined_at != b->joined_at) return a->joined_at < b->joined_at;
  return a->process != b->process ? a->process < b->process : a->serial < b->serial;
}

/* The turn that speaks for a process is its latest. Null if the process is not queued. */
static const struct party *last_turn(const struct parties *queue, uint64_t process) {
  const struct party *last = NULL;
  for (const struct party *party = queue->parties; party < end(queue); party++)
    if (party->process == process && is_queued(queue, party) && (!last || is_before(last, party)))
      last = party;
  return last;
}

/* The most that can become free while every waiter keeps what it has. Processes without gpushim
 * leave no record, so this is the card less the waiters' share; the records of running processes
 * only correct the guess about contexts. */
static uint64_t reachable_bytes(const struct parties *queue) {
  uint64_t stuck = 0;
  uint64_t known = queue->free;
  for (const struct party *party = queue->parties; party < end(queue); party++) {
    const struct party *last = last_turn(queue, party->process);
    if (last == party) stuck += party->holds + context_bytes(queue->total);
    if (!last && !party->is_waiting) known += party->holds;
  }
  uint64_t rest = minus(queue->total, stuck);
  return rest > known ? rest : known;
}

static bool failure_serves_another(const struct parties *queue, const struct party *victim,
                                   uint64_t reachable) {
  uint64_t then = reachable + victim->holds + context_bytes(queue->total);
  for (const struct party *party = queue->parties; party < end(queue); party++)
    if (is_queued(queue, party) && party->process != victim->process && party->wanted <= then)
      return true;
  return false;
}

/* The latest arrival whose failure is enough; if no single one is, the largest holder. */
static const struct party *choose_victim(const struct parties *queue, uint64_t reachable) {
  const struct party *latest = NULL;
  const struct party *largest = NULL;
  for (const struct party *party = queue->parties; party < end(queue); party++) {
    if (last_turn(queue, party->process) != party) continue;
    if ((!latest || is_before(latest, party)) && failure_serves_another(queue, party, reachable))
      latest = party;
    if (!largest || party->holds > largest->holds ||
        (party->holds == largest->holds && is_before(largest, party)))
      largest = party;
  }
  return latest ? latest : largest;
}

enum verdict order_verdict(const struct parties *queue, const struct party *waiter) {
  if (!is_queued(queue, waiter)) return VERDICT_YIELD;
  uint64_t reachable = reachable_bytes(queue);
  bool is_deadlock = true;
  uint64_t promised = 0; /* to earlier waiters that can be served without a waiter's memory */
  for (const struct party *party = queue->parties; party < end(queue); party++) {
    if (!is_queued(queue, party) || party->wanted > reachable) continue;
    is_deadlock = false;
    if (is_before(party, waiter)) promised += party->wanted;
  }
  if (is_deadlock) return choose_victim(queue, reachable) == waiter ? VERDICT_YIELD : VERDICT_TRY;
  return !promised || promised + waiter->wanted <= queue->free ? VERDICT_TRY : VERDICT_HOLD;
}
