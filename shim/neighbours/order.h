/* Who may allocate next, and who must fail. A pure function of the records, so that processes
 * which see the same records agree without talking. */
#pragma once

#include "shim/neighbours/neighbours.h"

/* A waiting thread, or a process that uses the card. Amounts are at most RECORD_BYTES_MAX. */
struct queue_entry {
  uint64_t process;
  uint64_t holds; /* by its process */
  bool is_waiting;
  uint64_t wanted; /* this and the rest only if it is waiting */
  uint64_t joined_at;
  uint64_t serial;
};

struct waiting_queue {
  const struct queue_entry *entries; /* in any order; a process may be there more than once */
  size_t count;
  uint64_t total;
  uint64_t free;
};

/* False if the request does not fit even with every other process gone. */
bool order_is_possible(uint64_t total, const struct queue_entry *own);

/* `own` is one of the queue's entries. At most one possible request gets VERDICT_YIELD. */
enum verdict order_verdict(const struct waiting_queue *queue, const struct queue_entry *own);
