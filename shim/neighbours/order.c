#include "shim/neighbours/order.h"

#include "pool/pool.h"

static const struct queue_entry *end(const struct waiting_queue *queue) {
  return queue->entries + queue->count;
}

/* What a context takes, which no record counts. Too high a guess would fail a request that could
 * be served, and too low a guess only lets it wait to its deadline, so small cards get less. */
static uint64_t context_bytes(uint64_t total) { return lesser(total / 64, 512 * MIB); }

bool order_is_possible(uint64_t total, const struct queue_entry *own) {
  return own->wanted <= minus(total, own->holds);
}

/* An impossible request is about to fail by itself: nobody queues behind it or fails for it. */
static bool is_queued(const struct waiting_queue *queue, const struct queue_entry *entry) {
  return entry->is_waiting && order_is_possible(queue->total, entry);
}

static bool is_before(const struct queue_entry *a, const struct queue_entry *b) {
  if (a->joined_at != b->joined_at) return a->joined_at < b->joined_at;
  return a->process != b->process ? a->process < b->process : a->serial < b->serial;
}

/* The waiter that speaks for a process is its latest. Null if the process is not queued. */
static const struct queue_entry *last_waiter(const struct waiting_queue *queue, uint64_t process) {
  const struct queue_entry *last = NULL;
  for (const struct queue_entry *entry = queue->entries; entry < end(queue); entry++)
    if (entry->process == process && is_queued(queue, entry) && (!last || is_before(last, entry)))
      last = entry;
  return last;
}

/* The most that can become free while every waiter keeps what it has. Processes without gpushim
 * leave no record, so this is the card less the waiters' share; the records of running processes
 * only correct the guess about contexts. */
static uint64_t reachable_bytes(const struct waiting_queue *queue) {
  uint64_t stuck = 0;
  uint64_t known = queue->free;
  for (const struct queue_entry *entry = queue->entries; entry < end(queue); entry++) {
    const struct queue_entry *last = last_waiter(queue, entry->process);
    if (last == entry) stuck += entry->holds + context_bytes(queue->total);
    if (!last && !entry->is_waiting) known += entry->holds;
  }
  uint64_t rest = minus(queue->total, stuck);
  return rest > known ? rest : known;
}

static bool failure_serves_another(const struct waiting_queue *queue,
                                   const struct queue_entry *victim, uint64_t reachable) {
  uint64_t then = reachable + victim->holds + context_bytes(queue->total);
  for (const struct queue_entry *entry = queue->entries; entry < end(queue); entry++)
    if (is_queued(queue, entry) && entry->process != victim->process && entry->wanted <= then)
      return true;
  return false;
}

/* The latest arrival whose failure is enough; if no single one is, the largest holder. */
static const struct queue_entry *choose_victim(const struct waiting_queue *queue,
                                               uint64_t reachable) {
  const struct queue_entry *latest = NULL;
  const struct queue_entry *largest = NULL;
  for (const struct queue_entry *entry = queue->entries; entry < end(queue); entry++) {
    if (last_waiter(queue, entry->process) != entry) continue;
    if ((!latest || is_before(latest, entry)) && failure_serves_another(queue, entry, reachable))
      latest = entry;
    if (!largest || entry->holds > largest->holds ||
        (entry->holds == largest->holds && is_before(largest, entry)))
      largest = entry;
  }
  return latest ? latest : largest;
}

enum verdict order_verdict(const struct waiting_queue *queue, const struct queue_entry *own) {
  if (!is_queued(queue, own)) return VERDICT_YIELD;
  uint64_t reachable = reachable_bytes(queue);
  bool is_deadlock = true;
  uint64_t promised = 0; /* to earlier waiters that can be served without a waiter's memory */
  for (const struct queue_entry *entry = queue->entries; entry < end(queue); entry++) {
    if (!is_queued(queue, entry) || entry->wanted > reachable) continue;
    is_deadlock = false;
    if (is_before(entry, own)) promised += entry->wanted;
  }
  if (is_deadlock) return choose_victim(queue, reachable) == own ? VERDICT_YIELD : VERDICT_TRY;
  return !promised || promised + own->wanted <= queue->free ? VERDICT_TRY : VERDICT_HOLD;
}
