// GPUSHIM_WAIT: processes take turns on one card. Each case forks its workers before CUDA starts.
#include "tests/gpu/card.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <new>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace {

constexpr int REFUSED = 3;

// Shared with the workers that are forked later.
class Counter {
public:
  Counter() {
    void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED, "mmap failed");
    count = new (page) std::atomic<int>(0);
  }
  void add() { ++*count; }
  void wait_for(int wanted) const {
    for (double end = now() + 10; *count < wanted; sleep_ms(1))
      CHECK(now() < end, "only %d of %d processes arrived", count->load(), wanted);
  }
  void meet(int all) {
    add();
    wait_for(all);
  }

private:
  std::atomic<int> *count;
};

template <typename Body> int start_worker(Body body) {
  pid_t pid = fork();
  CHECK(pid >= 0, "fork failed");
  if (pid > 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  set_deadline(18);
  start_cuda();
  exit(body());
}

size_t share(unsigned percent) {
  size_t total = 0;
  OK(cuDeviceTotalMem(&total, 0));
  return total / 100 * percent;
}

int work_with(Store store, unsigned percent, unsigned hold_ms) {
  size_t bytes = share(percent);
  void *block = try_allocate(store, bytes, nullptr);
  if (!block) return REFUSED;
  auto word = static_cast<uint32_t>(getpid());
  fill(block, bytes, word, nullptr);
  sleep_ms(hold_ms);
  HOLDS(block, bytes, word, nullptr);
  free_all(store, {block}, nullptr);
  OK(cudaDeviceSynchronize());
  return 0;
}

} // namespace

// All stay alive to the end, and nothing expires, so idle memory must go back to those who wait.
COLD_CASE(four_workers_take_turns, "beyond alone GPUSHIM_WAIT=12s GPUSHIM_IDLE=never") {
  Counter started, finished;
  std::vector<int> workers;
  for (Store store : {Store::plain, Store::ordered, Store::plain, Store::ordered})
    workers.push_back(start_worker([&] {
      started.meet(4);
      for (int round = 0; round < 2; ++round)
        CHECK(work_with(store, 40, 100) == 0, "%s was refused", name_of(store));
      finished.meet(4);
      return 0;
    }));
  for (int worker : workers) CHECK(wait_for_child(worker) == 0, "a worker failed");
}

// The wait is far longer than the deadline of the case, so the failure cannot come from its end.
COLD_CASE(one_of_two_deadlocked_workers_fails, "beyond alone GPUSHIM_WAIT=10m") {
  Counter holding;
  auto hold_and_ask = [&] {
    PLAIN(share(45));
    holding.meet(2);
    int status = work_with(Store::plain, 20, 0);
    // The one that is refused lingers, so the other finishes only if it goes on waiting.
    if (status == REFUSED) sleep_ms(300);
    return status;
  };
  int first = start_worker(hold_and_ask), second = start_worker(hold_and_ask);
  int one = wait_for_child(first), other = wait_for_child(second);
  CHECK(one + other == REFUSED && one * other == 0, "they ended with %d and %d", one, other);
}

COLD_CASE(killed_workers_hold_nobody_up, "beyond alone GPUSHIM_WAIT=10m") {
  Counter stage;
  auto ask_at = [&](int turn) {
    return start_worker([&] {
      stage.wait_for(turn);
      // The one before has joined the queue by then.
      sleep_ms(150);
      stage.add();
      return work_with(Store::plain, 60, 0);
    });
  };
  int holder = start_worker([&] {
    PLAIN(share(60));
    stage.add();
    return pause();
  });
  int first = ask_at(1), second = ask_at(2);
  stage.wait_for(3);
  sleep_ms(150);
  for (int victim : {first, holder}) {
    kill(victim, SIGKILL);
    CHECK(wait_for_child(victim) == 128 + SIGKILL, "a worker ended before it was killed");
  }
  CHECK(wait_for_child(second) == 0, "the last in the queue failed");
}

PROGRAM(holder_program) {
  PLAIN(share(60));
  sleep_ms(500);
}

CASE(wait_for_a_neighbour_without_the_library, "beyond alone GPUSHIM_WAIT=10s") {
  int holder = start_program("holder_program", "", false);
  for (double end = now() + 10; free_bytes() > share(50); sleep_ms(1))
    CHECK(now() < end, "the neighbour took nothing");
  CHECK(work_with(Store::plain, 60, 0) == 0, "the request was refused");
  CHECK(wait_for_child(holder) == 0, "the neighbour failed");
}
