#include "shim/neighbours/order.h"

#include <criterion/criterion.h>

#define G(n) ((uint64_t)(n) << 30)

static struct queue_entry waiter(uint64_t arrival, uint64_t holds, uint64_t wanted) {
  return (struct queue_entry){.process = arrival,
                              .holds = holds,
                              .is_waiting = true,
                              .wanted = wanted,
                              .joined_at = arrival};
}

/* One letter for each entry: Try, Hold, Yield, or '-' if it is not waiting. */
static const char *verdicts(uint64_t free_bytes, const struct queue_entry *entries, size_t count) {
  static char text[16];
  struct waiting_queue queue = {entries, count, G(100), free_bytes};
  for (size_t i = 0; i < count; i++)
    text[i] = (char)(entries[i].is_waiting ? "THY"[order_verdict(&queue, &entries[i])] : '-');
  text[count] = '\0';
  return text;
}

Test(order, a_later_waiter_goes_only_if_there_is_room_for_both) {
  struct queue_entry entries[] = {waiter(1, 0, G(40)), waiter(2, 0, G(10))};
  cr_expect_str_eq(verdicts(G(45), entries, 2), "TH");
  cr_expect_str_eq(verdicts(G(50), entries, 2), "TT");
}

Test(order, the_victim_is_the_latest_whose_failure_helps) {
  struct queue_entry entries[] = {waiter(1, G(45), G(20)), waiter(2, G(45), G(20)),
                                  waiter(3, G(1), G(30))};
  cr_expect_str_eq(verdicts(G(7), entries, 3), "TYT");
}

Test(order, the_victim_is_the_largest_if_no_single_failure_helps) {
  struct queue_entry entries[] = {waiter(1, G(30), G(60)), waiter(2, G(35), G(60)),
                                  waiter(3, G(30), G(60))};
  cr_expect_str_eq(verdicts(G(3), entries, 3), "TYT");
}

Test(order, nobody_fails_for_an_impossible_request_or_queues_behind_it) {
  struct queue_entry entries[] = {waiter(1, G(45), G(90)), waiter(2, G(45), G(20))};
  cr_expect_str_eq(verdicts(G(9), entries, 2), "YT");
}

Test(order, two_threads_do_not_count_their_process_twice) {
  struct queue_entry entries[] = {waiter(1, G(45), G(20)), waiter(2, G(45), G(20))};
  entries[1].process = entries[0].process;
  cr_expect_str_eq(verdicts(G(5), entries, 2), "TH");
}

Test(order, a_running_neighbours_record_outweighs_the_guess_about_contexts) {
  struct queue_entry entries[] = {
      waiter(1, G(45), G(10)), waiter(2, G(45), G(10)), {.process = 3, .holds = G(10)}};
  cr_expect_str_eq(verdicts(0, entries, 2), "TY");
  cr_expect_str_eq(verdicts(0, entries, 3), "TH-");
}

static uint64_t draw(uint64_t *state, uint64_t bound) {
  *state = *state * UINT64_C(6364136223846793005) + 1;
  return (*state >> 33) % bound;
}

Test(order, any_queue_has_a_way_forward_and_every_reader_agrees_on_it) {
  uint64_t state = 1;
  size_t deadlocks = 0;
  for (int round = 0; round < 20000; round++) {
    struct queue_entry entries[6];
    struct queue_entry reversed[6];
    size_t count = 1 + draw(&state, 6);
    uint64_t left = 100;
    for (size_t i = 0; i < count; i++) {
      uint64_t holds = draw(&state, left);
      left -= holds;
      entries[i] = waiter(i, G(holds), G(1 + draw(&state, 100 - holds)));
      entries[i].joined_at = draw(&state, 3);
      reversed[count - 1 - i] = entries[i];
    }
    uint64_t free_bytes = G(draw(&state, left));
    char forward[16];
    memcpy(forward, verdicts(free_bytes, entries, count), sizeof forward);
    const char *backward = verdicts(free_bytes, reversed, count);
    for (size_t i = 0; i < count; i++) cr_assert_eq(forward[i], backward[count - 1 - i]);
    cr_assert_eq(strchr(forward, 'Y'), strrchr(forward, 'Y'), "%s", forward);
    cr_assert(strpbrk(forward, "TY"), "%s", forward);
    deadlocks += strchr(forward, 'Y') != NULL;
  }
  cr_expect_gt(deadlocks, 100);
}
