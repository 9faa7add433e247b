#include "shim/base/host_memory.h"
#include "shim/neighbours/host_room.h"
#include "shim/options/options.h"
#include "tests/unit/neighbours/fixture.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#define MACHINE (100 * GIB)
#define LIMIT (20 * GIB)
#define PIECE (64 * MIB)

enum { RANKS = 8 };

/* This process's cgroup, or 0; and what the processes take. `shared->used` is all that they have.
 */
static uint64_t cgroup;
static enum host_kind kind;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker chooses the name
struct host_memory __wrap_host_memory_read(void);
struct host_memory __wrap_host_memory_read(void) {
  uint64_t used = shared->used;
  return (struct host_memory){
      MACHINE - used, cgroup != 0, {{cgroup, minus(LIMIT, kind == HOST_BUFFERS ? used : 0)}}};
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

TestSuite(host_room, .init = fixture_start, .fini = fixture_stop);

/* Takes up to so many GiB, and keeps them. */
static int rank(int gib) {
  for (uint64_t taken = 0; taken < (uint64_t)gib * GIB; taken += PIECE) {
    if (host_room_now(RESERVE_FIFTH).left < PIECE) break;
    shared->used += PIECE;
    host_room_take(kind, PIECE);
  }
  shared->arrived++;
  return pause();
}

/* Each starts after the one before has taken all that it wants. */
static void run_ranks(int gib, uint64_t expected) {
  pid_t ranks[RANKS];
  for (int i = 0; i < RANKS; i++) {
    ranks[i] = spawn(rank, gib);
    AWAIT(shared->arrived > i);
  }
  cr_expect_eq(shared->used, expected);
  cr_expect_eq(host_room_now(RESERVE_FIFTH).most, expected);
  cr_expect_eq(neighbours_list(NULL, &(struct neighbour){0}, 1, NULL), 0);
  for (int i = 0; i < RANKS; i++) kill_and_reap(ranks[i]);
}

Test(host_room, eight_ranks_leave_the_machine_its_fifth) { run_ranks(15, MACHINE / 5 * 4); }

Test(host_room, and_their_cgroup_too_although_it_is_not_charged) {
  cgroup = 7;
  run_ranks(3, LIMIT / 5 * 4);
}

Test(host_room, buffers_are_not_counted_twice) {
  cgroup = 7;
  kind = HOST_BUFFERS;
  run_ranks(3, LIMIT / 5 * 4);
}

Test(host_room, pages_in_another_cgroup_do_not_count_against_ours) {
  cgroup = 7;
  pid_t other = spawn(rank, 10);
  AWAIT(shared->arrived);
  cr_expect_eq(host_room_now(RESERVE_LEAST).left, LIMIT - 10 * GIB - 512 * MIB);
  cgroup = 8;
  cr_expect_eq(host_room_now(RESERVE_LEAST).left, LIMIT - 512 * MIB);
  kill_and_reap(other);
}

Test(host_room, the_fifth_does_not_shrink_when_unseen_processes_take_memory) {
  cr_expect_eq(host_room_now(RESERVE_FIFTH).left, 80 * GIB);
  shared->used = 70 * GIB;
  cr_expect_eq(host_room_now(RESERVE_FIFTH).left, 10 * GIB);
}

Test(host_room, our_own_pages_count_without_a_folder) {
  strcpy(options.dir, "/proc/none");
  cgroup = 7;
  uint64_t left = host_room_now(RESERVE_LEAST).left;
  host_room_take(HOST_PAGES, 3 * GIB);
  host_room_give(HOST_PAGES, GIB);
  cr_expect_eq(host_room_now(RESERVE_LEAST).left, left - 2 * GIB);
}

Test(host_room, the_record_goes_at_exit) {
  host_room_take(HOST_PAGES, GIB);
  cr_expect_eq(count_files(), 1);
  neighbours_finish();
  host_room_give(HOST_PAGES, GIB);
  cr_expect_eq(count_files(), 0);
}
