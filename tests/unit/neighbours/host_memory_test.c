#include "shim/base/host_memory.h"
#include "shim/base/text.h"
#include "tests/unit/neighbours/fixture.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define V2_MOUNT "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static void put(const char *name, const char *text) {
  write_file(path_of(name), text, strlen(text));
}

static void start(void) {
  fixture_start();
  put("proc/meminfo", "MemTotal: 9000 kB\nMemFree:  100 kB\nMemAvailable:    1000 kB\n");
}

static uint64_t available(void) {
  struct host_memory host = host_memory_read_under(base);
  uint64_t least = host.available;
  for (size_t i = 0; i < host.cgroup_count; i++) least = lesser(least, host.cgroups[i].room);
  return least;
}

TestSuite(host_memory, .init = start, .fini = fixture_stop);

Test(host_memory, without_cgroups_it_is_what_the_kernel_says) {
  cr_expect_eq(available(), 1024000);
  put("proc/meminfo", "MemFree: 100 kB\n");
  cr_expect_eq(available(), 102400);
  put("proc/meminfo", "MemAvailable: 99999999999999999999999 kB\n");
  cr_expect_gt(available(), UINT64_MAX / 2);
  put("proc/meminfo", "MemAvailable: plenty\n");
  cr_expect_eq(available(), 0);
}

Test(host_memory, the_tightest_enclosing_v2_limit_counts_and_file_cache_is_room) {
  put("proc/self/cgroup", "0::/job/step\n");
  put("proc/self/mountinfo", V2_MOUNT);
  put("cg/job/step/memory.max", "max\n");
  put("cg/job/step/memory.current", "100\n");
  cr_expect_eq(available(), 1024000);
  put("cg/job/memory.max", "5000\n");
  put("cg/job/memory.current", "4000\n");
  cr_expect_eq(available(), 1000);
  put("cg/job/memory.stat", "file 3000\nshmem 2700\ninactive_file 200\nactive_file 100\n");
  cr_expect_eq(available(), 1300);
  put("cg/job/step/memory.max", "600\n");
  cr_expect_eq(available(), 500);
  put("cg/job/step/memory.current", "700\n");
  cr_expect_eq(available(), 0);
}

Test(host_memory, a_containers_own_limit_is_at_the_mount) {
  char mounts[2 * HOST_LINE_MAX];
  (void)snprintf(mounts, sizeof mounts, "1 0 0:1 / / rw - overlay overlay %0*d\n" V2_MOUNT,
                 HOST_LINE_MAX + 100, 0);
  put("proc/self/mountinfo", mounts);
  put("proc/self/cgroup", "0::/\n");
  put("cg/memory.max", "5000\n");
  put("cg/memory.current", "1000\n");
  put("memory.max", "1\n");
  cr_expect_eq(available(), 4000);
}

Test(host_memory, a_v1_mount_may_start_below_the_top_and_hold_blanks) {
  put("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:blkio,memory:/docker/abc/job\n0::/\n");
  put("proc/self/mountinfo",
      V2_MOUNT "31 24 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
               "32 24 0:28 /docker/ab /wrong rw - cgroup cgroup rw,blkio,memory\n"
               "33 24 0:28 /docker/abc /my\\040cg rw - cgroup cgroup rw,blkio,memory\n");
  put("cpu/memory.limit_in_bytes", "1\n");
  put("wrongc/memory.limit_in_bytes", "1\n");
  put("my cg/job/memory.limit_in_bytes", "9223372036854771712\n");
  put("my cg/memory.limit_in_bytes", "9000\n");
  put("my cg/memory.usage_in_bytes", "8000\n");
  put("my cg/memory.stat", "inactive_file 7\ntotal_inactive_file 500\ntotal_active_file 20\n");
  cr_expect_eq(available(), 1520);
}

Test(host_memory, the_v2_limit_that_throttles_counts_too) {
  put("proc/self/cgroup", "0::/job\n");
  put("proc/self/mountinfo", V2_MOUNT);
  put("cg/job/memory.max", "max\n");
  put("cg/job/memory.high", "3000\n");
  put("cg/job/memory.current", "1000\n");
  cr_expect_eq(available(), 2000);
  put("cg/job/memory.max", "2500\n");
  cr_expect_eq(available(), 1500);
}

Test(host_memory, a_v1_limit_above_the_mount_counts) {
  put("proc/self/cgroup", "4:memory:/pod/abc\n");
  put("proc/self/mountinfo", "33 24 0:28 /pod/abc /cg rw - cgroup cgroup rw,memory\n");
  put("cg/memory.limit_in_bytes", "9223372036854771712\n");
  put("cg/memory.usage_in_bytes", "1000\n");
  put("cg/memory.stat", "hierarchical_memory_limit 5000\ntotal_inactive_file 200\n");
  cr_expect_eq(available(), 4200);
}

Test(host_memory, the_tightest_of_very_many_limits_counts) {
  char group[64] = "cg";
  put("proc/self/cgroup", "0::/a/a/a/a/a/a/a/a/a/a/a/a\n");
  put("proc/self/mountinfo", V2_MOUNT);
  for (int depth = 1; depth <= 12; depth++) {
    char file[96];
    APPEND(group, "/a");
    (void)snprintf(file, sizeof file, "%s/memory.max", group);
    put(file, depth == 3 ? "700\n" : "900\n");
  }
  cr_expect_eq(available(), 700);
}

Test(host_memory, the_nodes_are_those_that_the_process_may_use) {
  cr_expect_eq(host_nodes_under(base), 0);
  put("proc/self/status", "Mems_allowed:\t0f\nMems_allowed_list:\t1-2,5,62-4000000000,70\n");
  cr_expect_eq(host_nodes_under(base), UINT64_C(0xc000000000000026));
}

Test(host_memory, this_machine_has_some_and_errno_is_kept) {
  errno = EDOM;
  uint64_t bytes = host_memory_read_under("").available;
  cr_expect_eq(errno, EDOM);
  cr_expect_gt(bytes, 0);
}

static bool malloc_fails;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker chooses the names
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes) { return malloc_fails ? NULL : __real_malloc(bytes); }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*)

Test(host_memory, there_is_none_if_malloc_fails) {
  malloc_fails = true;
  uint64_t bytes = available();
  malloc_fails = false;
  cr_expect_eq(bytes, 0);
}
