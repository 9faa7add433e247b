/* Decides which waiter may allocate next, and which must fail to break a deadlock. These are pure
 * functions of the records, so processes that see the same records agree without talking. */
#pragma once

#include "shim/neighbours/neighbours.h"

/* A waiting thread, or a process that uses the card. Amounts are at most RECORD_BYTES_MAX. */
struct queue_entry {
  uint64_t process;
  uint64_t holds; /* bytes that its process holds on the card */
  bool is_waiting;
  uint64_t wanted; /* bytes; this field and those below are valid only if `is_waiting` */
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

/* The verdict for `own`, which must be one of the queue's entries. An impossible request always
 * gets VERDICT_YIELD; of the possible ones, at most one does. */
enum verdict order_verdict(const struct waiting_queue *queue, const struct queue_entry *own);
