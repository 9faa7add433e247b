/* GPUSHIM_STATS and GPUSHIM_TRACE, as the hooks feed them. */
#include "tests/support/harness/kinds.h"
#include "tests/support/harness/peer.h"
#include "tests/support/harness/text.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BOTH_FILES "GPUSHIM_STATS=stats.json", "GPUSHIM_TRACE=trace.json"
#define EVENT(name) "{\"name\":\"" name "\""

struct balance {
  uint64_t live, peak;
};

/* Sums the allocations and frees, as a reader does. */
static struct balance balance_of(const char *trace) {
  struct balance sum = {0};
  for (const char *line = trace; line; line = strchr(line + 1, '\n')) {
    if (!strncmp(line + 1, EVENT("allocate"), strlen(EVENT("allocate"))))
      sum.live += number_in(line, "bytes");
    if (!strncmp(line + 1, EVENT("free"), strlen(EVENT("free")))) {
      AT_MOST(number_in(line, "bytes"), sum.live);
      sum.live -= number_in(line, "bytes");
    }
    if (sum.live > sum.peak) sum.peak = sum.live;
  }
  return sum;
}

CASE(hold_two_pieces_and_free_them, HELPER) {
  struct piece pieces[2];
  start();
  for (size_t i = 0; i < COUNT(pieces); i++) OK(piece_take(&pieces[i], 64 * MIB));
  for (size_t i = 0; i < COUNT(pieces); i++) piece_give(&pieces[i]);
}

CASE(every_kind_is_counted_and_sums_to_zero, POOL | RESCUE, .env = {BOTH_FILES}, EVERY_KIND) {
  EQUAL(run_helper("hold_two_pieces_and_free_them"), 0);
  const char *stats = contents_of("stats.json");
  HOLDS(stats, "\"exit\"");
  EQUAL(number_in(stats, "allocations"), 2);
  EQUAL(number_in(stats, "frees"), 2);
  EQUAL(number_in(stats, "live"), 0);
  EXPECT(number_in(stats, "peak_held") - 128 * MIB <= 2 * MIB); /* a guard page */
  const char *trace = contents_of("trace.json");
  EQUAL(balance_of(trace).peak, 128 * MIB);
  EQUAL(balance_of(trace).live, 0);
  EQUAL(occurrences(trace, "\"library\":\"cases\""), 4);
  HOLDS(trace, "\"reason\":\"exit\"}}]");
}

CASE(leave_blocks_to_a_reset, HELPER) {
  struct piece piece;
  start();
  OK(piece_take(&piece, 64 * MIB));
  allocate(1000);
  allocate(CARD);
  OK(cuDevicePrimaryCtxReset(0));
}

CASE(what_a_context_takes_along_is_traced, POOL,
     .env = {BOTH_FILES, "KIND=array", "GPUSHIM_SPILL=1G"}, .talks = true) {
  EQUAL(run_helper("leave_blocks_to_a_reset"), 0);
  EQUAL(balance_of(contents_of("trace.json")).peak, CARD + 64 * MIB + 1000);
  EQUAL(balance_of(contents_of("trace.json")).live, 0);
  const char *stats = contents_of("stats.json");
  EQUAL(number_in(stats, "frees"), number_in(stats, "allocations"));
  AT_LEAST(number_in(stats, "peak_spilled"), 64 * MIB);
}

CASE(a_rescue_and_a_failure_are_written_at_once, POOL | RESCUE, .env = {BOTH_FILES},
     .talks = true) {
  CUdeviceptr block = 0;
  start();
  crowd_with_pending_frees(new_stream());
  allocate(10 * GIB);
  REFUSED(cuMemAlloc(&block, 10 * GIB), OUT_OF_MEMORY);
  const char *stats = contents_of("stats.json");
  HOLDS(stats, "\"out_of_memory\"");
  EXPECT(number_in(stats, "rescues") == 1 && number_in(stats, "failures") == 1);
  AT_LEAST(number_in(stats, "waited_ns"), 1000000);
  const char *trace = contents_of("trace.json");
  EQUAL(balance_of(trace).live, number_in(stats, "live"));
  AT_LEAST(number_in(after(trace, EVENT("drain")), "recovered"), 8 * GIB);
  EQUAL(number_in(after(trace, EVENT("rescue")), "bytes"), 10 * GIB);
  EQUAL(number_in(after(trace, EVENT("failure")), "bytes"), 10 * GIB);
  HOLDS(trace, EVENT("GPU 0"));
}

static void *run_out(void *context) {
  CUdeviceptr block = 0;
  OK(cuCtxSetCurrent(context));
  REFUSED(cuMemAlloc(&block, 10 * GIB), OUT_OF_MEMORY);
  return NULL;
}

CASE(a_failure_is_reported_from_a_small_stack, POOL, .env = {BOTH_FILES, "GPUSHIM_LOG_FILE=log"}) {
  pthread_attr_t small;
  pthread_t thread;
  EQUAL(pthread_attr_init(&small), 0);
  if (is_sanitized() || pthread_attr_setstacksize(&small, 32 * KIB) != 0)
    skip("no stack is that small here");
  CUcontext context = start();
  allocate(10 * GIB);
  EXPECT(pthread_create(&thread, &small, run_out, context) == 0 && pthread_join(thread, NULL) == 0);
  HOLDS(contents_of("log"), "out of memory");
  HOLDS(contents_of("stats.json"), "\"out_of_memory\"");
}

CASE(ranks_and_siblings_keep_their_files, POOL, .env = {BOTH_FILES}) {
  const char *settings[] = {"RANK=0", "RANK=1", "SLURM_PROCID=2", NULL};
  for (size_t i = 0; i < COUNT(settings); i++) {
    struct peer peer = peer_start(settings[i]);
    peer_take(peer, (i + 1) * MIB);
    peer_end(peer);
    const char *tag = settings[i] ? formatted(".rank%zu", i) : formatted(".%d", (int)peer.process);
    EQUAL(number_in(contents_of(formatted("stats%s.json", i ? tag : "")), "live"), (i + 1) * MIB);
    EQUAL(balance_of(contents_of(formatted("trace%s.json", i ? tag : ""))).live, (i + 1) * MIB);
  }
  EQUAL(files_like("*.json"), 2 * COUNT(settings));
  EQUAL(files_like(".gpushim*"), 0);
}

CASE(fork_before_and_after_cuda_starts, HELPER) {
  int version = 0;
  void *function = NULL;
  OK(cuDriverGetVersion(&version));
  OK(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, NULL));
  pid_t early = fork();
  start();
  allocate(early ? MIB : 2 * MIB);
  if (!early) return;
  pid_t late = fork();
  if (!late) exit(EXIT_SUCCESS);
  EXPECT(wait_for(early) == 0 && wait_for(late) == 0);
}

CASE(forked_children_leave_the_parents_files_alone, POOL,
     .env = {BOTH_FILES, "LSAN_OPTIONS=detect_leaks=0"}) {
  EQUAL(run_helper("fork_before_and_after_cuda_starts"), 0);
  EQUAL(number_in(contents_of("stats.json"), "live"), MIB);
  EQUAL(balance_of(contents_of("trace.json")).live, MIB);
  EQUAL(occurrences(contents_of("trace.json"), EVENT("end")), 1);
  EQUAL(files_like("stats.*.json"), 1);
  EQUAL(files_like("trace.*.json"), 1);
}

CASE(a_trace_streams_and_survives_a_kill, POOL, .env = {"GPUSHIM_TRACE=trace-%q{JOB}", "JOB=7"}) {
  struct peer peer = peer_start(NULL);
  peer_take(peer, GIB);
  EVENTUALLY(occurrences(contents_of("trace-7"), EVENT("allocate")));
  peer_kill(peer);
  EQUAL(balance_of(contents_of("trace-7")).live, GIB);
  EQUAL(occurrences(contents_of("trace-7"), EVENT("end")), 0);
}

CASE(allocate_often, HELPER) {
  start();
  for (int i = 0; i < 5000; i++) OK(cuMemFree(allocate(KIB)));
}

CASE(a_trace_ends_at_its_cap, POOL, .env = {BOTH_FILES, "GPUSHIM_TRACE_MAX=64K"},
     .says = "GPUSHIM_TRACE_MAX") {
  EQUAL(run_helper("allocate_often"), 0);
  BETWEEN(strlen(contents_of("trace.json")), 32 * KIB, 64 * KIB);
  HOLDS(contents_of("trace.json"), "\"reason\":\"cap\"}}]");
  EQUAL(number_in(contents_of("stats.json"), "frees"), 5000);
}

CASE(a_bad_path_or_a_full_disk_gives_one_warning, POOL, .says = "going on without it",
     .each = {"GPUSHIM_STATS=missing/file", "GPUSHIM_TRACE=missing/file", "GPUSHIM_STATS=/dev/full",
              "GPUSHIM_TRACE=/dev/full"}) {
  EQUAL(run_helper("allocate_often"), 0);
}

CASE(a_process_without_cuda_writes_nothing, POOL, .env = {BOTH_FILES}) {
  output_of(0, "true");
  EQUAL(files_like("*"), 0);
}

static atomic_bool may_hurry;

/* Too slowly to get through the burst within a case's patience. */
static void *read_slowly(void *descriptor) {
  for (char page[4096]; read(*(int *)descriptor, page, sizeof page) > 0;)
    if (!may_hurry) sleep_ms(100);
  return NULL;
}

CASE(a_slow_reader_of_the_trace_keeps_no_memory_idle, POOL,
     .env = {"GPUSHIM_TRACE=/dev/fd/99", "GPUSHIM_IDLE=500ms"}) {
  static int ends[2];
  pthread_t reader;
  EXPECT(pipe2(ends, O_CLOEXEC) == 0 && dup2(ends[1], 99) == 99);
  EXPECT(pthread_create(&reader, NULL, read_slowly, ends) == 0 && pthread_detach(reader) == 0);
  start();
  for (int i = 0; i < 9000; i++) OK(cuMemFree(allocate(4 * MIB)));
  EVENTUALLY(taken_from(0) == 0);
  may_hurry = true;
}

CASE(a_pause_is_traced_with_what_it_moved, POOL,
     .env = {"GPUSHIM_TRACE=trace.json", "GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=256M",
             "GPUSHIM_PAGING=mapped", "SIM_PARAMETERS=1", "SIM_EAGER=1"},
     .says = "the job needed") {
  start();
  for (int i = 0; i < 2; i++) {
    CUdeviceptr block = allocate(192 * MIB);
    for (int pass = 0; pass < 8; pass++) OK(sim_kernel(NULL, block, 192 * MIB));
  }
  EVENTUALLY(occurrences(contents_of("trace.json"), EVENT("pause")));
  AT_LEAST(number_in(after(contents_of("trace.json"), EVENT("pause")), "bytes"), 2 * MIB);
}
