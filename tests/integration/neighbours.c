/* GPUSHIM_WAIT: processes that share a card. A wait that a case does not expect to end in a failure
 * is longer than the case may run. */
#include "tests/integration/locations.h"
#include "tests/support/harness/peer.h"
#include "tests/support/harness/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATIENT SHARED_CARD, "GPUSHIM_WAIT=5m"
#define ANNOUNCEMENT "for other processes to free memory on device 0"

static size_t percent(size_t share) { return CARD / 100 * share; }

static struct peer start_holder(size_t bytes) {
  struct peer holder = peer_start(WITHOUT_GPUSHIM);
  peer_take(holder, bytes);
  return holder;
}

static struct peer start_waiter(size_t bytes) {
  size_t before = waiters();
  struct peer waiter = peer_start(NULL);
  peer_ask(waiter, bytes);
  EVENTUALLY(waiters() > before);
  return waiter;
}

CASE(a_process_without_gpushim_is_waited_for, PRELOADED, .env = {PATIENT}, .says = ANNOUNCEMENT,
     BOTH_STORES) {
  struct peer holder = start_holder(percent(90));
  struct peer waiter = start_waiter(percent(50));
  EXPECT(!peer_has_answered(waiter));
  peer_end(holder);
  OK(peer_answer(waiter));
  peer_end(waiter);
  EQUAL(logged("by waiting for other processes"), 1);
  EQUAL(files_like("gpushim/*"), 0);
}

CASE(a_new_context_waits_too, POOL, .env = {PATIENT, "SIM_CONTEXT_MEMORY=1G"},
     .says = ANNOUNCEMENT) {
  struct peer holder = start_holder(CARD - GIB - 768 * MIB);
  pid_t late = fork();
  if (!late) exec_helper("work_and_end");
  EVENTUALLY(waiters() == 1);
  peer_end(holder);
  EQUAL(wait_for(late), 0);
}

CASE(the_wait_has_a_deadline, POOL, .env = {SHARED_CARD, "GPUSHIM_WAIT=200ms"},
     .says = "wait got 0 B and timed out", BOTH_STORES) {
  CUdeviceptr block = 0;
  start_holder(percent(90));
  start();
  uint64_t began = now_ms();
  REFUSED(try_take(&block, percent(50), NULL), OUT_OF_MEMORY);
  AT_LEAST(now_ms() - began, 200);
}

CASE(nobody_waits_for_what_neighbours_cannot_give, POOL, .env = {PATIENT}, .says = "wait skipped",
     .each = {"GPUSHIM_LIMIT=none", "GPUSHIM_LIMIT=70%"}) {
  CUdeviceptr block = 0;
  start();
  allocate(percent(60));
  REFUSED(cuMemAlloc(&block, percent(50)), OUT_OF_MEMORY);
}

CASE(need_two_fifths_now_and_then, HELPER) {
  start();
  for (int round = 0; round < 3; round++) {
    CUdeviceptr block = take(percent(40), NULL);
    OK(sim_timed(NULL, block, percent(40), 40));
    give(block, NULL);
    OK(cuCtxSynchronize());
  }
}

CASE(four_workers_that_need_two_fifths_all_finish, PRELOADED, .env = {PATIENT}, .talks = true,
     BOTH_STORES) {
  pid_t workers[4];
  struct peer holder = start_holder(percent(90));
  for (size_t i = 0; i < COUNT(workers); i++) {
    workers[i] = fork();
    if (!workers[i]) exec_helper("need_two_fifths_now_and_then");
  }
  EVENTUALLY(waiters() == COUNT(workers));
  peer_kill(holder);
  for (size_t i = 0; i < COUNT(workers); i++) EQUAL(wait_for(workers[i]), 0);
  BETWEEN(logged(ANNOUNCEMENT), 1, COUNT(workers));
}

CASE(of_two_that_wait_for_each_other_one_fails, POOL | RESCUE, .env = {PATIENT},
     .says = "out of memory", BOTH_STORES) {
  struct peer first = peer_start(NULL);
  struct peer second = peer_start(NULL);
  peer_take(first, percent(45));
  peer_take(second, percent(45));
  peer_ask(first, percent(20));
  EVENTUALLY(waiters() == 1);
  peer_ask(second, percent(20));
  REFUSED(peer_answer(second), OUT_OF_MEMORY);
  EXPECT(!peer_has_answered(first));
  peer_end(second);
  OK(peer_answer(first));
  EQUAL(logged("--wait 10m"), 0);
}

CASE(waiters_are_served_in_order, POOL, .env = {PATIENT}, .talks = true, BOTH_STORES) {
  struct peer holder = start_holder(percent(50));
  struct peer large = start_waiter(percent(80));
  struct peer small = start_waiter(percent(30)); /* the card has room for this one */
  peer_end(holder);
  OK(peer_answer(large));
  EXPECT(!peer_has_answered(small));
  peer_give(large);
  OK(peer_answer(small));
}

CASE(a_holder_is_not_queued_behind_its_own_waiter, POOL, .env = {PATIENT}, .talks = true) {
  start();
  CUdeviceptr held = allocate(percent(50));
  struct peer waiter = start_waiter(percent(80));
  OK(cuMemFree(allocate(percent(10))));
  OK(cuMemFree(held));
  OK(peer_answer(waiter));
}

CASE(a_stream_reuses_its_pending_block_without_queueing, POOL | RESCUE, .env = {PATIENT},
     .talks = true) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(64 * MIB, stream);
  start_holder(percent(50));
  struct peer waiter = start_waiter(percent(80));
  OK(sim_parked(stream, block, 64 * MIB, GATE));
  OK(cuMemFreeAsync(block, stream));
  allocate_on(64 * MIB, stream);
  sim_open(GATE);
  peer_kill(waiter);
}

CASE(a_request_above_the_limit_does_not_queue, POOL, .env = {PATIENT}, .talks = true) {
  start_holder(percent(50));
  struct peer waiter = start_waiter(percent(80));
  struct peer limited = peer_start("GPUSHIM_LIMIT=1G");
  peer_ask(limited, 2 * GIB);
  REFUSED(peer_answer(limited), OUT_OF_MEMORY);
  peer_kill(waiter);
}

CASE(time_in_the_queue_is_reported, POOL, .env = {PATIENT}, .talks = true) {
  struct peer holder = start_holder(percent(50));
  struct peer large = start_waiter(percent(80));
  struct peer small = peer_start("GPUSHIM_TRACE=trace");
  peer_ask(small, percent(30));
  EVENTUALLY(waiters() == 2);
  peer_kill(large);
  OK(peer_answer(small));
  peer_end(small);
  peer_end(holder);
  HOLDS(contents_of("trace"), "{\"name\":\"wait\"");
}

CASE(time_in_the_queue_counts_as_waiting, POOL, .env = {PATIENT}, .talks = true) {
  struct peer holder = start_holder(percent(50));
  struct peer large = start_waiter(percent(80));
  struct peer small = peer_start("GPUSHIM_STATS=stats");
  peer_ask(small, percent(30)); /* the card has room, so it climbs no ladder */
  EVENTUALLY(waiters() == 2);
  uint64_t began = now_ms();
  EVENTUALLY(now_ms() - began > 100);
  peer_kill(large);
  OK(peer_answer(small));
  peer_end(small);
  peer_end(holder);
  AT_LEAST(number_in(contents_of("stats"), "waited_ns"), 100000000);
}

CASE(a_waiter_gets_what_a_neighbour_keeps_idle, POOL, .env = {PATIENT, "GPUSHIM_IDLE=never"},
     .talks = true, BOTH_STORES) {
  struct peer keeper = peer_start("GPUSHIM_WAIT=0");
  peer_take(keeper, percent(4));
  peer_give(keeper);
  /* Until the keeper's record says otherwise, this much of the card looks like a context's. */
  EVENTUALLY(files_like("gpushim/*") == 1);
  EVENTUALLY(number_in(output_of(0, GPUSHIM_COMMAND, "status", "--json"), "idle") >= percent(4));
  start();
  AT_LEAST(taken_from(0), percent(4));
  take(percent(99), NULL);
}

CASE(a_waiter_gets_what_a_threshold_keeps, POOL | RESCUE, .env = {PATIENT}, .talks = true) {
  start();
  set_pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
  OK(cuMemFreeAsync(allocate_on(percent(60), NULL), NULL));
  OK(cuCtxSynchronize());
  AT_LEAST(taken_from(0), percent(60));
  struct peer waiter = peer_start(NULL);
  peer_ask(waiter, percent(60));
  EVENTUALLY(peer_has_answered(waiter));
  OK(peer_answer(waiter));
}

CASE(a_killed_process_holds_nobody_up, POOL, .env = {PATIENT}, .talks = true) {
  struct peer holder = peer_start(NULL);
  peer_take(holder, percent(50));
  struct peer ahead = start_waiter(percent(80));
  struct peer second = start_waiter(percent(30));
  peer_kill(ahead);
  OK(peer_answer(second));
  struct peer third = start_waiter(percent(60));
  peer_kill(holder);
  OK(peer_answer(third));
  peer_end(second);
  peer_end(third);
  EQUAL(logged("cannot queue"), 0);
  EQUAL(files_like("gpushim/*"), 0);
}

CASE(workers_killed_at_any_point_hold_nobody_up, POOL, .env = {PATIENT}, .talks = true,
     BOTH_STORES) {
  pid_t workers[12];
  for (size_t i = 0; i < COUNT(workers); i++) {
    workers[i] = fork();
    EXPECT(workers[i] >= 0);
    if (!workers[i]) exec_helper("need_two_fifths_now_and_then");
  }
  for (unsigned i = 0; i < COUNT(workers); i += 2) {
    sleep_ms(i * i);
    EXPECT(kill(workers[i], SIGKILL) == 0);
  }
  for (size_t i = 0; i < COUNT(workers); i++) {
    int status = wait_for(workers[i]);
    EXPECT(status == 0 || (i % 2 == 0 && status == 128 + SIGKILL));
  }
}

CASE(a_stopped_waiter_is_passed_over, POOL, .env = {PATIENT}, .talks = true) {
  start_holder(percent(50));
  struct peer stopped = start_waiter(percent(80));
  peer_stop(stopped);
  start();
  allocate(percent(30));
}

CASE(the_wait_comes_before_the_spill, POOL,
     .env = {SHARED_CARD, "GPUSHIM_WAIT=200ms", "GPUSHIM_SPILL=4G"}, .says = ANNOUNCEMENT) {
  start_holder(percent(60));
  start();
  allocate(percent(45));
  EQUAL(logged("by spilling"), 1);
}

static void spoil_folder(void) {
  EXPECT(mkdir("elsewhere", 0700) == 0);
  if (setting_is("FOLDER", "link")) {
    EXPECT(symlink("elsewhere", "records") == 0);
  } else if (setting_is("FOLDER", "file")) {
    EXPECT(close(creat("records", 0600)) == 0);
  } else if (setting_is("FOLDER", "foreign")) {
    EXPECT(mkdir("records", 0777) == 0);
    if (chown("records", geteuid() + 1, (gid_t)-1) != 0) skip("only root can give a folder away");
  } else {
    if (geteuid() == 0) skip("root can write to any folder");
    EXPECT(mkdir("records", 0500) == 0);
  }
}

CASE(a_bad_folder_gives_one_warning_and_polling, POOL, .env = {PATIENT, "GPUSHIM_DIR=records"},
     .says = "cannot queue in",
     .each = {"FOLDER=link", "FOLDER=file", "FOLDER=foreign", "FOLDER=read-only"}) {
  spoil_folder();
  struct peer holder = start_holder(percent(90));
  struct peer waiter = peer_start(NULL);
  peer_ask(waiter, percent(50));
  EVENTUALLY(logged("cannot queue in"));
  EQUAL(files_like("elsewhere/*"), 0);
  peer_give(holder);
  OK(peer_answer(waiter));
}

CASE(damaged_records_give_one_warning, POOL, .env = {PATIENT}, .says = "damaged records") {
  struct peer holder = peer_start(NULL);
  peer_take(holder, percent(90));
  EVENTUALLY(files_like("gpushim/*") == 1);
  peer_stop(holder);
  output_of(0, "sh", "-c", "for record in gpushim/*; do echo nonsense >\"$record\"; done");
  struct peer waiter = peer_start(NULL);
  peer_ask(waiter, percent(50));
  EVENTUALLY(logged("damaged records"));
  peer_kill(holder);
  OK(peer_answer(waiter));
}
