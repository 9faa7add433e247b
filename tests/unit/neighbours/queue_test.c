/* Processes and threads that wait for one card. */
#include "tests/unit/neighbours/fixture.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define CONTEXT (GIB / 2)

TestSuite(queue, .init = fixture_start, .fini = fixture_stop, .timeout = 90);

static uint64_t percent(int share) { return (uint64_t)share * PERCENT; }
static int want(int share) { return (int)allocate(percent(share), 0); }

static pid_t spawn_waiter(int (*body)(int), int argument) {
  size_t before = count_waiters();
  pid_t pid = spawn(body, argument);
  AWAIT(count_waiters() > before);
  cr_assert_gt(count_waiters(), before);
  return pid;
}

static int work_briefly(int rounds) {
  card_take(CONTEXT);
  for (; rounds; rounds--) {
    enum outcome outcome = allocate(percent(40), 0);
    if (outcome != SERVED) return (int)outcome;
    clock_sleep(20 * MS);
    card_give(percent(40));
  }
  return SERVED;
}

Test(queue, four_workers_that_each_need_40_percent_all_finish) {
  pid_t pids[4];
  for (int i = 0; i < 4; i++) pids[i] = spawn(work_briefly, 10);
  for (int i = 0; i < 4; i++) cr_expect_eq(exit_status(pids[i]), SERVED);
  cr_expect_eq(count_files(), 0);
  cr_expect_str_empty(logged());
}

static int holders;
static uint64_t held_by_each;

static int hold_and_want_more(int mib) {
  uint64_t more = (uint64_t)mib << 20;
  card_take(CONTEXT + held_by_each);
  shared->arrived++;
  AWAIT(shared->arrived == holders);
  enum outcome outcome = allocate(more, held_by_each);
  /* A process takes a while to die, and no second one may fail meanwhile. */
  if (outcome == YIELDED) clock_sleep(600 * MS);
  card_give(CONTEXT + held_by_each + (outcome == SERVED ? more : 0));
  return (int)outcome;
}

static void expect_exactly_one_to_fail(int count, int share, uint64_t more) {
  pid_t pids[8];
  int outcomes[3] = {0};
  holders = count;
  held_by_each = percent(share);
  for (int i = 0; i < count; i++) pids[i] = spawn(hold_and_want_more, (int)(more >> 20));
  for (int i = 0; i < count; i++) {
    int status = exit_status(pids[i]);
    cr_assert(status >= SERVED && status <= TIMED_OUT);
    outcomes[status]++;
  }
  cr_expect_eq(outcomes[YIELDED], 1);
  cr_expect_eq(outcomes[SERVED], count - 1);
}

Test(queue, of_two_that_hold_45_and_want_20_one_fails) {
  expect_exactly_one_to_fail(2, 45, percent(20));
}

Test(queue, of_four_that_hold_22_and_want_20_one_fails) {
  expect_exactly_one_to_fail(4, 22, percent(20));
}

Test(queue, a_deadlock_is_seen_when_only_contexts_are_in_the_way) {
  expect_exactly_one_to_fail(2, 45, percent(10) - CONTEXT);
}

Test(queue, nobody_fails_while_a_process_without_records_could_free_enough) {
  card_take(percent(25));
  holders = 2;
  held_by_each = percent(35);
  pid_t first = spawn(hold_and_want_more, (int)(percent(20) >> 20));
  pid_t second = spawn(hold_and_want_more, (int)(percent(20) >> 20));
  AWAIT(count_waiters() == 2);
  clock_sleep(800 * MS);
  card_give(percent(25));
  cr_expect_eq(exit_status(first), SERVED);
  cr_expect_eq(exit_status(second), SERVED);
}

Test(queue, a_request_that_can_never_fit_fails_at_the_first_poll) {
  struct waiter waiter;
  neighbours_join(&waiter, &card, percent(60), percent(50));
  cr_expect_eq(neighbours_poll(&waiter, 0), VERDICT_YIELD);
  waiter.holds = percent(10);
  cr_expect_eq(neighbours_poll(&waiter, 0), VERDICT_TRY);
  waiter.wanted = UINT64_MAX;
  cr_expect_eq(neighbours_poll(&waiter, 0), VERDICT_YIELD);
  neighbours_leave(&waiter);
}

static int take_rank(int index) {
  enum outcome outcome = allocate(percent(60), 0);
  shared->ranks[index] = shared->served++;
  card_give(percent(60));
  return (int)outcome;
}

Test(queue, waiters_are_served_in_the_order_they_came) {
  pid_t pids[5];
  card_take(percent(100));
  for (int i = 0; i < 5; i++) pids[i] = spawn_waiter(take_rank, i);
  card_give(percent(100));
  for (int i = 0; i < 5; i++) {
    cr_expect_eq(exit_status(pids[i]), SERVED);
    cr_expect_eq(shared->ranks[i], i);
  }
}

Test(queue, a_small_newcomer_does_not_pass_a_large_waiter) {
  card_take(percent(70));
  cr_expect_not(neighbours_waiting(&card));
  pid_t large = spawn_waiter(want, 60);
  cr_expect(neighbours_waiting(&card));
  cr_expect(neighbours_queue_ahead(&card));
  cr_expect_not(neighbours_waiting(&(struct card){.ordinal = 1, .uuid = {9}}));

  pid_t small = spawn_waiter(want, 10);
  clock_sleep(100 * MS);
  cr_expect_eq(shared->used, percent(70));
  card_give(percent(70));
  cr_expect_eq(exit_status(large), SERVED);
  cr_expect_eq(exit_status(small), SERVED);
}

Test(queue, a_holder_passes_a_waiter_that_needs_its_memory) {
  card_take(percent(50));
  pid_t large = spawn_waiter(want, 90);
  cr_expect_eq(allocate(percent(10), percent(50)), SERVED);
  card_give(percent(60));
  cr_expect_eq(exit_status(large), SERVED);
}

Test(queue, a_killed_waiter_holds_nobody_up) {
  card_take(percent(70));
  kill_and_reap(spawn_waiter(want, 60));
  struct waiter waiter;
  neighbours_join(&waiter, &card, percent(10), 0);
  cr_expect_eq(neighbours_poll(&waiter, card_free()), VERDICT_TRY);
  neighbours_leave(&waiter);
  cr_expect_eq(count_files(), 0);
}

Test(queue, a_stopped_waiter_is_passed_over_and_served_once_it_goes_on) {
  card_take(percent(70));
  pid_t stopped = spawn_waiter(want, 60);
  kill(stopped, SIGSTOP);
  cr_expect_eq(allocate(percent(10), 0), SERVED);
  cr_expect_not(neighbours_waiting(&card));
  card_give(percent(70));
  kill(stopped, SIGCONT);
  cr_expect_eq(exit_status(stopped), SERVED);
}

static int churn(int unused) {
  (void)unused;
  for (uint64_t round = 0; round < UINT64_MAX; round++) {
    struct waiter waiter;
    neighbours_publish(&card, &(struct counters){.allocations = round});
    neighbours_join(&waiter, &card, percent(60), 0);
    neighbours_poll(&waiter, 0);
    neighbours_leave(&waiter);
  }
  return 0;
}

Test(queue, a_process_killed_at_any_point_leaves_no_trouble) {
  pid_t bystander = spawn(churn, 0);
  for (uint64_t round = 0; round < 150; round++) {
    pid_t pid = spawn(churn, 0);
    clock_sleep(round * 17000);
    kill_and_reap(pid);
  }
  kill_and_reap(bystander);
  struct waiter waiter;
  neighbours_join(&waiter, &card, percent(10), 0);
  cr_expect_eq(neighbours_poll(&waiter, percent(10)), VERDICT_TRY);
  neighbours_leave(&waiter);
  cr_expect_eq(count_waiters(), 0);
  cr_expect_str_empty(logged());
}

static void *work_in_thread(void *outcome) {
  *(int *)outcome = work_briefly(5);
  return NULL;
}

Test(queue, several_threads_of_a_process_can_wait) {
  pthread_t threads[4];
  int outcomes[4];
  pid_t other = spawn(work_briefly, 5);
  for (int i = 0; i < 4; i++)
    cr_assert_eq(pthread_create(&threads[i], NULL, work_in_thread, &outcomes[i]), 0);
  for (int i = 0; i < 4; i++) {
    pthread_join(threads[i], NULL);
    cr_expect_eq(outcomes[i], SERVED);
  }
  cr_expect_eq(exit_status(other), SERVED);
}

static int expect_waiter(int unused) { return (void)unused, !neighbours_waiting(&card); }

Test(queue, a_process_keeps_its_turns_when_it_reads_the_folder) {
  struct waiter first;
  struct waiter second;
  neighbours_join(&first, &card, percent(50), 0);
  neighbours_join(&second, &card, percent(10), 0);
  cr_expect_eq(neighbours_poll(&first, percent(20)), VERDICT_TRY);
  cr_expect_eq(neighbours_poll(&second, percent(20)), VERDICT_HOLD);
  cr_expect_not(neighbours_waiting(&card));
  cr_expect_eq(exit_status(spawn(expect_waiter, 0)), 0);
  neighbours_leave(&first);
  cr_expect_eq(neighbours_poll(&second, percent(20)), VERDICT_TRY);
  neighbours_leave(&second);
}
