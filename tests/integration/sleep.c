/* An idle process under fit makes way, and comes back. A peer checks its blocks' contents whenever
 * it is told to, and the driver ends it if a byte differs. */
#include "tests/integration/locations.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/peer.h"
#include "tests/support/harness/segment.h"
#include "tests/support/harness/text.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SMALL (2 * GIB)
#define SHARING SHARED_CARD, "SIM_MEMORY=2G", "SIM_PARAMETERS=1", "SIM_EAGER=1"
#define FIT "GPUSHIM_MODE=fit"
#define PIECE (128 * MIB)
/* 62% of the card */
enum { PIECES = 10 };
#define MODEL (PIECES * PIECE)
/* What an ask adds to the lack, the headroom, and a page. */
#define MARGIN (128 * MIB)

#define gpushim(status, ...) output_of(status, GPUSHIM_COMMAND, __VA_ARGS__)
#define PID(peer) formatted("%d", (int)(peer).process)

static const char *entry_of(struct peer peer) {
  return strstr(gpushim(0, "status", "--json"), formatted("\"pid\": %d,", (int)peer.process));
}

static uint64_t figure(struct peer peer, const char *key) {
  const char *entry = entry_of(peer);
  return entry ? number_in(entry, key) : 0;
}

static bool is(struct peer peer, const char *state) {
  const char *entry = entry_of(peer);
  return entry && !strncmp(after(entry, "\"state\": \""), state, strlen(state));
}

static void load(struct peer peer) {
  for (int i = 0; i < PIECES; i++) peer_take(peer, PIECE);
}

static void fall_idle(struct peer peer) {
  sleep_ms(500);
  EVENTUALLY(is(peer, "idle") || is(peer, "asleep"));
}

static struct peer idle_server(const char *setting) {
  struct peer server = peer_start(setting);
  load(server);
  fall_idle(server);
  return server;
}

static struct peer sleeper(const char *setting) {
  struct peer server = idle_server(setting);
  HOLDS(gpushim(0, "sleep", PID(server)), "is asleep: it freed 1.3 GiB");
  return server;
}

static void check_and_end(struct peer peer) {
  peer_take(peer, CHECK_BLOCKS);
  peer_end(peer);
}

/* Making way */

CASE(an_idle_process_gives_what_a_neighbour_needs, PRELOADED, .env = {SHARING}, .talks = true,
     BOTH_STORES) {
  struct peer server = idle_server(FIT);
  start();
  use(take(MODEL, NULL), MODEL, NULL);
  EXPECT(is(server, "asleep"));
  BETWEEN(figure(server, "held"), SMALL - MODEL - MARGIN, SMALL - MODEL);
  AT_LEAST(figure(server, "host_bytes"), 2 * MODEL - SMALL);
  check_and_end(server);
}

CASE(a_neighbour_under_fit_asks_before_it_spills, POOL, .env = {SHARING, FIT}, .talks = true,
     BOTH_STORES) {
  struct peer server = idle_server(NULL);
  start();
  for (int i = 0; i < PIECES; i++) use(take(PIECE, NULL), PIECE, NULL);
  EQUAL(counters().peak_spilled + counters().moved, 0);
  check_and_end(server);
}

CASE(pages_that_must_stay_mapped_make_way_too, POOL, .env = {SHARING, "GPUSHIM_PAGING=mapped"},
     .talks = true) {
  struct peer server = idle_server(FIT);
  start();
  allocate(MODEL);
  check_and_end(server);
}

CASE(a_new_context_gets_room, POOL, .env = {SHARING, "SIM_CONTEXT_MEMORY=384M"}, .talks = true,
     .each = {"HOLDER=idle", "HOLDER=just quiet"}) {
  struct peer server = peer_start(FIT);
  peer_take(server, PIECE);
  EVENTUALLY(entry_of(server));
  load(server);
  if (setting_is("HOLDER", "idle")) fall_idle(server);
  start();
  check_and_end(server);
}

CASE(a_busy_process_keeps_what_it_has, POOL, .env = {SHARING}, .says = "out of memory",
     .each = {"BUSY=with calls", "BUSY=with queued work"}) {
  CUdeviceptr block = 0;
  struct peer server = idle_server(FIT);
  peer_take(server, setting_is("BUSY", "with calls") ? KEEP_CHECKING : PARK_WORK);
  sleep_ms(800);
  start();
  REFUSED(cuMemAlloc(&block, MODEL), OUT_OF_MEMORY);
  HOLDS(gpushim(1, "sleep", PID(server)), "is busy: it freed 0 B");
  HOLDS(gpushim(0, "sleep"), "is busy: it freed 0 B");
  EXPECT(is(server, "busy"));
  EQUAL(figure(server, "moved"), 0);
  peer_kill(server);
}

CASE(nobody_makes_way_in_vain, POOL, .env = {SHARING}, .talks = true,
     .each = {"GPUSHIM_LIMIT=none", "GPUSHIM_LIMIT=1400M"}) {
  CUdeviceptr block = 0;
  struct peer server = idle_server(FIT);
  bool is_limited = !setting_is("GPUSHIM_LIMIT", "none");
  peer_take(peer_start(is_limited ? NULL : WITHOUT_GPUSHIM), is_limited ? MIB : 512 * MIB);
  start();
  allocate(PIECE);
  REFUSED(cuMemAlloc(&block, is_limited ? MODEL : MODEL + 2 * PIECE), OUT_OF_MEMORY);
  EQUAL(figure(server, "moved"), 0);
}

CASE(the_longest_idle_goes_first_and_then_the_next, POOL, .env = {SHARING}, .talks = true) {
  struct peer servers[2];
  for (size_t i = 0; i < COUNT(servers); i++) {
    peer_take(servers[i] = peer_start(FIT), 896 * MIB);
    fall_idle(servers[i]);
  }
  start();
  allocate(512 * MIB);
  EXPECT(is(servers[0], "asleep") && is(servers[1], "idle"));
  allocate(MODEL);
  for (size_t i = 0; i < COUNT(servers); i++) check_and_end(servers[i]);
}

CASE(a_waiter_gets_room_once_the_holder_is_idle, POOL, .env = {SHARING, "GPUSHIM_WAIT=5m"},
     .talks = true) {
  struct peer server = idle_server(FIT);
  struct peer waiter = peer_start(NULL);
  peer_take(server, KEEP_CHECKING);
  peer_ask(waiter, MODEL);
  EVENTUALLY(waiters() == 1);
  peer_take(server, CHECK_BLOCKS);
  OK(peer_answer(waiter));
}

CASE(a_job_that_is_short_gets_room_once_the_holder_is_idle, POOL, .env = {SHARING, FIT},
     .talks = true) {
  struct peer server = idle_server(NULL);
  struct peer job = peer_start(NULL);
  peer_take(server, KEEP_CHECKING);
  load(job);
  peer_take(job, KEEP_CHECKING);
  EVENTUALLY(figure(job, "spilled"));
  EQUAL(figure(server, "moved"), 0);
  peer_take(server, CHECK_BLOCKS);
  EVENTUALLY(is(server, "asleep") && figure(job, "held") >= MODEL && !figure(job, "spilled"));
  uint64_t moved = figure(job, "moved");
  sleep_ms(500);
  EQUAL(figure(job, "moved"), moved);
}

/* Coming back */

CASE(servers_take_turns_and_copy_nothing_twice, POOL, .env = {SHARING, FIT}, .talks = true) {
  struct peer servers[] = {idle_server(NULL), idle_server(NULL)};
  for (int turn = 0; turn < 5; turn++) {
    struct peer waking = servers[turn % 2];
    struct peer idle = servers[!(turn % 2)];
    uint64_t away = figure(waking, "spilled");
    uint64_t moved_in = figure(waking, "moved");
    uint64_t moved_out = figure(idle, "moved");
    AT_LEAST(away, 2 * MODEL - SMALL);
    for (int request = 0; request < 4; request++) peer_take(waking, CHECK_BLOCKS);
    fall_idle(waking);
    EQUAL(figure(waking, "spilled"), 0);
    EQUAL(figure(waking, "moved") - moved_in, away);
    if (turn > 1) AT_MOST(figure(idle, "moved") - moved_out, 2 * SEGMENT_PAGE);
  }
}

enum { LAYERS = 40 };
#define LAYER SEGMENT_PAGE

/* Each layer reads its weights and the last one's output. */
static void request(struct segment *segment) {
  for (size_t layer = 0; layer < LAYERS; layer++) {
    size_t output = (LAYERS + layer % 2) * LAYER;
    OK(sim_paint(NULL, tensor_begin(segment, output, LAYER), LAYER, 1, 0));
    OK(sim_check(NULL, segment->base + layer * LAYER, LAYER, (uint8_t)layer, 0));
    if (layer) tensor_end(segment, (LAYERS + 1 - layer % 2) * LAYER, LAYER);
  }
  tensor_end(segment, (LAYERS + 1) * LAYER, LAYER);
  OK(cuCtxSynchronize());
}

CASE(a_model_that_has_woken_sends_no_page_away, POOL, .env = {SHARING, FIT}, .talks = true) {
  static struct segment segment;
  struct peer other = idle_server(NULL);
  start();
  for (size_t layer = 0; layer < LAYERS; layer++)
    OK(sim_paint(NULL, tensor_begin(&segment, layer * LAYER, LAYER), LAYER, (uint8_t)layer, 0));
  segment_map(&segment, LAYERS * LAYER, 6 * LAYER); /* the cache has pages that no request uses */
  for (int turn = 0; turn < 4; turn++) {
    struct gpushim_counters before = counters();
    for (int i = 0; i < 4; i++) request(&segment);
    EQUAL(counters().spilled, 0);
    AT_MOST(counters().moved - before.moved, before.spilled);
    fall_idle((struct peer){.process = getpid()});
    peer_take(other, CHECK_BLOCKS);
    fall_idle(other);
    AT_LEAST(counters().spilled, 2 * MODEL - SMALL);
  }
}

CASE(pages_that_have_changed_are_saved_again, POOL, .env = {SHARING}, .talks = true) {
  struct peer server = sleeper(FIT);
  peer_take(server, CHANGE_BLOCKS);
  HOLDS(gpushim(0, "sleep", PID(server)), "is asleep: it freed 1.3 GiB");
  EQUAL(figure(server, "moved"), 3 * MODEL);
  check_and_end(server);
}

CASE(the_first_call_brings_all_pages_back, POOL, .env = {SHARING}, .talks = true) {
  struct peer server = sleeper(FIT);
  peer_take(server, MIB);
  EVENTUALLY(!figure(server, "spilled") && figure(server, "held") >= MODEL);
}

CASE(a_sleeper_goes_on_with_the_room_that_there_is, POOL, .env = {SHARING}, .talks = true,
     .each = {"ROOM=512", "ROOM=0"}) {
  struct peer server = sleeper(FIT);
  peer_take(peer_start(WITHOUT_GPUSHIM), SMALL - (setting_is("ROOM", "0") ? 8 : 512) * MIB);
  peer_take(server, CHANGE_BLOCKS);
  check_and_end(server);
}

CASE(a_sleeper_waits_if_it_was_told_to, POOL, .env = {SHARING, "GPUSHIM_WAIT=5m"},
     .says = "1.3 GiB has to come back") {
  struct peer server = sleeper(FIT);
  struct peer game = peer_start(WITHOUT_GPUSHIM);
  peer_take(game, MODEL);
  peer_ask(server, CHECK_BLOCKS);
  EVENTUALLY(waiters() == 1);
  EXPECT(!peer_has_answered(server));
  peer_end(game);
  OK(peer_answer(server));
  EVENTUALLY(!waiters() && figure(server, "moved") == 2 * MODEL);
}

CASE(that_wait_has_a_deadline, POOL, .env = {SHARING, "GPUSHIM_WAIT=300ms"}, .talks = true) {
  struct peer server = sleeper(FIT);
  peer_take(peer_start(WITHOUT_GPUSHIM), MODEL);
  uint64_t began = now_ms();
  check_and_end(server);
  AT_LEAST(now_ms() - began, 300);
}

CASE(returning_pages_leave_a_waiter_its_room, POOL, .env = {SHARING}, .talks = true) {
  struct peer server = sleeper(FIT);
  struct peer holder = peer_start(WITHOUT_GPUSHIM);
  struct peer waiter = peer_start("GPUSHIM_WAIT=5m");
  peer_take(holder, GIB);
  peer_ask(waiter, MODEL + 2 * PIECE);
  EVENTUALLY(waiters() == 1);
  peer_take(server, KEEP_CHECKING);
  EVENTUALLY(is(server, "busy"));
  AT_MOST(figure(server, "held"), 8 * MIB);
  peer_end(holder);
  OK(peer_answer(waiter));
}

/* Programs that check first */

CASE(free_memory_counts_idle_neighbours_and_can_be_had, POOL, .env = {SHARING}, .talks = true,
     .each = {"GPUSHIM_WAIT=5m", FIT}) {
  struct peer server = idle_server(FIT);
  start();
  peer_take(server, KEEP_CHECKING);
  EVENTUALLY(reported_free() <= SMALL - MODEL);
  peer_take(server, CHECK_BLOCKS);
  fall_idle(server);
  size_t promised = reported_free();
  AT_LEAST(promised, SMALL - 8 * MIB);
  EQUAL(figure(server, "moved"), 0);
  CUdeviceptr block = allocate(promised);
  AT_MOST(counters().peak_spilled, MARGIN);
  OK(cuMemFree(block));
  check_and_end(server);
}

CASE(free_memory_is_the_cards_by_default, POOL, .env = {SHARING}) {
  idle_server(FIT);
  start();
  AT_MOST(reported_free(), SMALL - MODEL);
}

CASE(free_memory_leaves_out_what_the_host_cannot_take, POOL, .env = {SHARING, "GPUSHIM_WAIT=5m"}) {
  setenv("GPUSHIM_SPILL", "256M", 1);
  idle_server(FIT);
  unsetenv("GPUSHIM_SPILL");
  start();
  BETWEEN(reported_free(), SMALL - MODEL + 248 * MIB, SMALL - MODEL + 264 * MIB);
}

CASE(free_memory_counts_a_neighbour_that_comes_later, POOL, .env = {SHARING, FIT}) {
  start();
  size_t alone = reported_free();
  idle_server(NULL);
  AT_LEAST(reported_free(), alone - 8 * MIB);
}

/* The command, and the option */

CASE(sleep_frees_the_card_for_a_program_without_gpushim, POOL, .env = {SHARING}, .talks = true) {
  struct peer server = idle_server(FIT);
  struct peer game = peer_start(WITHOUT_GPUSHIM);
  HOLDS(gpushim(0, "sleep"), "Freed 1.3 GiB in all.");
  const char *row = after(gpushim(0, "status"), PID(server));
  HOLDS(after(after(row, "asleep"), "0 B"), "1.3 GiB");
  peer_take(game, SMALL - 8 * MIB);
  HOLDS(gpushim(0, "sleep"), "Freed 0 B in all.");
  peer_end(game);
  check_and_end(server);
  EQUAL(files_like("gpushim/*"), 0);
}

CASE(sleep_says_why_it_can_do_no_more_without_fit, POOL, .env = {SHARING, "GPUSHIM_IDLE=never"}) {
  struct peer server = peer_start(NULL);
  peer_take(server, GIB);
  peer_take(server, 64 * MIB);
  peer_give(server);
  fall_idle(server);
  HOLDS(gpushim(0, "sleep", PID(server)),
        "not started with --fit, so only its caches can go: it freed 64.0 MiB, and keeps 1.0 GiB");
}

CASE(sleep_refuses_what_is_no_process_of_ours, BARE) {
  HOLDS(gpushim(0, "sleep"), "None of your processes");
  HOLDS(gpushim(1, "sleep", formatted("%d", (int)getpid())), "is none of your processes");
  const char *bad[] = {"0", "-5", "12x", "", "99999999999", "--all"};
  for (size_t i = 0; i < COUNT(bad); i++) HOLDS(gpushim(2, "sleep", bad[i]), "gpushim sleep");
}

CASE(only_the_same_user_can_put_a_process_to_sleep, POOL, .env = {SHARING, "GPUSHIM_DIR=records"}) {
  if (geteuid()) skip("only root can give a folder away");
  struct peer server = idle_server(FIT);
  EXPECT(chown("records", 1, (gid_t)-1) == 0);
  HOLDS(gpushim(1, "sleep", PID(server)), "it belongs to another user");
  EXPECT(chown("records", 0, (gid_t)-1) == 0);
  EQUAL(figure(server, "moved"), 0);
}

CASE(a_process_falls_asleep_by_itself_and_then_does_nothing, POOL,
     .env = {SHARING, FIT, "GPUSHIM_SLEEP_AFTER=1s"}, .talks = true) {
  start();
  CUdeviceptr block = allocate(MODEL);
  for (uint8_t round = 1; round < 3; round++) {
    OK(sim_paint(NULL, block, MODEL, round, 0));
    OK(cuCtxSynchronize());
    uint64_t began = now_ms();
    EVENTUALLY(taken_from(0) < 8 * MIB);
    AT_LEAST(now_ms() - began, 1000);
    sleep_ms(200);
    uint64_t calls = sim_calls(NULL);
    sleep_ms(500);
    AT_MOST(sim_calls(NULL) - calls, 100);
    expect_bytes(block, MODEL, round, NULL);
  }
}

CASE(the_error_names_an_idle_holder, POOL, .env = {SHARING}, .says = "out of memory on") {
  CUdeviceptr block = 0;
  struct peer server = idle_server(NULL);
  start();
  REFUSED(cuMemAlloc(&block, MODEL), OUT_OF_MEMORY);
  EQUAL(logged(formatted("(pid %s) holds 1.3 GiB", PID(server))), 1);
  EQUAL(logged(formatted("gpushim sleep %s", PID(server))), 1);
}

/* Nothing is lost, and nobody hangs */

CASE(a_full_host_keeps_a_process_on_the_card, POOL, .env = {SHARING}, .says = "stays on device 0",
     .each = {"GPUSHIM_SPILL=256M", "SIM_FAIL=3+:2:cuMemHostRegister"}) {
  struct peer server = idle_server(FIT);
  HOLDS(gpushim(1, "sleep"), "because the host or its --spill has no more room");
  BETWEEN(figure(server, "held"), MODEL - 384 * MIB, MODEL - PIECE);
  check_and_end(server);
}

/* Each delay lands elsewhere in a move. */
#define AT_ANY_POINT .each = {"DELAY=0", "DELAY=2", "DELAY=6", "DELAY=15", "DELAY=40"}
static void delay(void) { sleep_ms((unsigned)setting_number("DELAY")); }

/* Returns the asker. */
static struct peer ask_for_most_of_the_card(void) {
  struct peer asker = peer_start(NULL);
  peer_ask(asker, MODEL + 4 * PIECE);
  return asker;
}

CASE(the_giver_is_killed, POOL, .env = {SHARING, FIT}, .talks = true, AT_ANY_POINT) {
  struct peer giver = idle_server(NULL);
  struct peer asker = ask_for_most_of_the_card();
  delay();
  EXPECT(kill(giver.process, SIGKILL) == 0);
  OK(peer_answer(asker));
  check_and_end(asker);
}

CASE(the_giver_is_stopped, POOL, .env = {SHARING, FIT}, .talks = true, AT_ANY_POINT) {
  struct peer giver = idle_server(NULL);
  struct peer asker = ask_for_most_of_the_card();
  delay();
  peer_stop(giver);
  OK(peer_answer(asker));
  peer_take(asker, CHECK_BLOCKS);
  HOLDS(gpushim(1, "sleep", PID(giver)), "does not answer, and may be stopped");
  EXPECT(kill(giver.process, SIGCONT) == 0);
  check_and_end(giver);
}

CASE(the_giver_is_woken, POOL, .env = {SHARING, FIT}, .talks = true, AT_ANY_POINT) {
  struct peer giver = idle_server(NULL);
  struct peer asker = ask_for_most_of_the_card();
  delay();
  peer_take(giver, CHANGE_BLOCKS);
  OK(peer_answer(asker));
  check_and_end(asker);
  check_and_end(giver);
}

CASE(the_asker_is_killed, POOL, .env = {SHARING, FIT}, .talks = true, AT_ANY_POINT) {
  struct peer asker = idle_server(NULL);
  struct peer giver = idle_server(NULL);
  peer_ask(asker, CHECK_BLOCKS);
  delay();
  peer_kill(asker);
  peer_take(giver, KEEP_CHECKING);
  EVENTUALLY(is(giver, "busy") && !figure(giver, "spilled"));
  check_and_end(giver);
}

CASE(the_asker_is_stopped, POOL, .env = {SHARING, FIT}, .talks = true, AT_ANY_POINT) {
  struct peer asker = idle_server(NULL);
  struct peer giver = idle_server(NULL);
  peer_ask(asker, CHECK_BLOCKS);
  delay();
  peer_stop(asker);
  peer_take(giver, CHANGE_BLOCKS);
  EXPECT(kill(asker.process, SIGCONT) == 0);
  OK(peer_answer(asker));
  check_and_end(giver);
  check_and_end(asker);
}

CASE(three_wake_at_once, POOL, .env = {SHARING, FIT}, .talks = true,
     .each = {"GPUSHIM_WAIT=0", "GPUSHIM_WAIT=5m"}) {
  struct peer servers[] = {idle_server(NULL), idle_server(NULL), idle_server(NULL)};
  for (int round = 0; round < 3; round++) {
    if (round != 1) gpushim(0, "sleep");
    for (size_t i = 0; i < COUNT(servers); i++) peer_ask(servers[i], CHANGE_BLOCKS);
    for (size_t i = 0; i < COUNT(servers); i++) OK(peer_answer(servers[i]));
  }
  for (size_t i = 0; i < COUNT(servers); i++) check_and_end(servers[i]);
}

CASE(host_memory_goes_back_after_a_minute_awake, POOL, .env = {SHARING}, .slow = true,
     .talks = true) {
  struct peer server = sleeper(FIT);
  peer_take(server, CHECK_BLOCKS);
  sleep_ms(55000);
  AT_LEAST(figure(server, "host_bytes"), MODEL);
  EVENTUALLY(!figure(server, "host_bytes"));
  check_and_end(server);
}
