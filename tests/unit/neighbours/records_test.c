/* The records' life, and folders that cannot be trusted. */
#include "shim/base/hash.h"
#include "shim/neighbours/folder.h"
#include "shim/options/options.h"
#include "tests/unit/neighbours/fixture.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(records, .init = fixture_start, .fini = fixture_stop, .timeout = 90);

static const char *record_path(uint64_t process, enum record_kind kind) {
  struct record_key key = {.process = process, .kind = kind};
  memcpy(key.uuid, card.uuid, sizeof key.uuid);
  char name[128];
  (void)snprintf(name, sizeof name, "records/%s", record_name(&key).text);
  return path_of(name);
}

static int publish_and_pause(int gib) {
  neighbours_publish(&card, &(struct counters){.live = (uint64_t)gib * GIB});
  shared->arrived++;
  return pause();
}

Test(records, a_neighbour_is_listed_until_it_dies) {
  struct neighbour list[4];
  struct neighbours_problem problem;
  neighbours_publish(&card, &(struct counters){.live = 1});
  pid_t pid = spawn(publish_and_pause, 3);
  AWAIT(shared->arrived);
  cr_assert_eq(neighbours_list(NULL, list, 4, &problem), 1);
  cr_expect_str_empty(problem.text);
  cr_expect_eq(list[0].pid, pid);
  cr_expect_eq(list[0].counters.live, 3 * GIB);
  cr_expect_str_eq(list[0].card.name, card.name);
  cr_expect_eq(neighbours_list(&(struct card){.uuid = {9}}, list, 4, NULL), 0);
  cr_expect_eq(neighbours_list(NULL, list, 0, NULL), 0);

  kill_and_reap(pid);
  cr_expect_eq(neighbours_list(NULL, list, 4, NULL), 0);
  cr_expect_eq(count_files(), 1);
  neighbours_finish();
  neighbours_publish(&card, &(struct counters){.live = 2});
  cr_expect_eq(count_files(), 0);
}

static int leave_a_child_behind(int unused) {
  (void)unused;
  neighbours_publish(&card, &(struct counters){0});
  if (fork() == 0) {
    AWAIT(shared->served);
    _exit(0);
  }
  return 0;
}

Test(records, a_forked_child_does_not_keep_its_parents_record_alive) {
  struct neighbour list[4];
  cr_assert_eq(exit_status(spawn(leave_a_child_behind, 0)), 0);
  cr_expect_eq(count_files(), 1);
  cr_expect_eq(neighbours_list(NULL, list, 4, NULL), 0);
  shared->served = 1;
}

static int finish_and_count(int unused) {
  (void)unused;
  struct neighbour list[4];
  neighbours_finish();
  return (int)neighbours_list(NULL, list, 4, NULL);
}

Test(records, a_forked_child_leaves_its_parents_record_alone) {
  neighbours_publish(&card, &(struct counters){0});
  cr_expect_eq(exit_status(spawn(finish_and_count, 0)), 1);
}

Test(records, a_record_comes_back_after_the_folder_is_cleaned_away) {
  neighbours_publish(&card, &(struct counters){.live = 1});
  fixture_stop();
  mkdir(base, 0700);
  neighbours_publish(&card, &(struct counters){.live = 2});
  neighbours_publish(&card, &(struct counters){.live = 3});
  cr_expect_eq(exit_status(spawn(finish_and_count, 0)), 1);
}

static int reuse_descriptors(int unused) {
  (void)unused;
  for (int descriptor = 0; descriptor < 64; descriptor++) close(descriptor);
  neighbours_publish(&card, &(struct counters){.live = 1});
  for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
    if (fcntl(descriptor, F_GETFD) >= 0) return 1;
  int own = open(path_of("own"), O_RDWR | O_CREAT, 0600);
  for (int descriptor = 0; descriptor < 64; descriptor++) dup2(own, descriptor);
  neighbours_publish(&card, &(struct counters){.live = 2});
  neighbours_finish();
  for (int descriptor = 0; descriptor < 64; descriptor++)
    if (lseek(descriptor, 0, SEEK_END) != 0) return 2;
  return 0;
}

Test(records, the_programs_own_descriptors_are_never_taken_written_or_closed) {
  cr_expect_eq(exit_status(spawn(reuse_descriptors, 0)), 0);
}

static int publish_with_no_room(int unused) {
  (void)unused;
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){0});
  errno = EDOM;
  neighbours_publish(&card, &(struct counters){0});
  return errno;
}

Test(records, a_file_size_limit_neither_ends_the_program_nor_changes_errno) {
  cr_expect_eq(exit_status(spawn(publish_with_no_room, 0)), EDOM);
}

/* Silence until the process waits; then one warning, and leave to try at every poll. */
static void expect_plain_polling(const char *cause) {
  neighbours_publish(&card, &(struct counters){0});
  cr_expect_not(neighbours_waiting(&card));
  cr_expect_str_empty(logged());
  for (int round = 0; round < 2; round++) {
    struct waiter waiter;
    neighbours_join(&waiter, &card, GIB, 0);
    for (int poll = 0; poll < 3; poll++) cr_expect_eq(neighbours_poll(&waiter, 0), VERDICT_TRY);
    neighbours_leave(&waiter);
  }
  neighbours_finish();
  cr_expect_eq(count_logged_lines(), 1, "%s", logged());
  cr_expect(strstr(logged(), cause), "%s", logged());
}

Test(records, a_read_only_folder) {
  mkdir(options.dir, 0500);
  expect_plain_polling("it is read-only");
}

Test(records, another_users_folder) {
  mkdir(options.dir, 0777);
  if (chown(options.dir, geteuid() + 1, (gid_t)-1) != 0) cr_skip_test("only root can make one");
  expect_plain_polling("another user");
}

Test(records, a_file_in_place_of_the_folder) {
  write_file(options.dir, "", 0);
  expect_plain_polling("Not a directory");
}

Test(records, a_link_in_place_of_the_folder) {
  mkdir(path_of("target"), 0700);
  cr_assert_eq(symlink(path_of("target"), options.dir), 0);
  (void)snprintf(options.dir, sizeof options.dir, "%s", path_of("records/"));
  expect_plain_polling("symbolic link");
}

Test(records, a_pattern_that_does_not_expand) {
  (void)snprintf(options.dir, sizeof options.dir, "%s", path_of("%q{NO_SUCH_VARIABLE}"));
  expect_plain_polling("NO_SUCH_VARIABLE");
}

Test(records, a_folder_full_of_damaged_records) {
  char junk[2 * sizeof(struct record)];
  memset(junk, 0xa5, sizeof junk);
  for (size_t size = 1; size < sizeof junk; size++)
    write_file(record_path(size, size % 2 ? RECORD_WAIT : RECORD_USE), junk, size);
  write_file(path_of("records/notes.txt"), "mine", 4);
  expect_plain_polling("damaged records");
  cr_expect_eq(count_files(), 1);
  cr_expect_eq(access(path_of("records/notes.txt"), F_OK), 0);
}

static int hold_record(int version) {
  struct record record = {.wanted = GIB, .polled_at = clock_now()};
  record_seal(&record);
  record.version = (uint64_t)version;
  int descriptor = open(path_of("held"), O_RDWR | O_CREAT, 0600);
  if (fcntl(descriptor, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0) return 1;
  if (write(descriptor, &record, sizeof record) < 0) return 1;
  shared->arrived++;
  return pause();
}

Test(records, links_and_pipes_are_not_followed_or_opened) {
  pid_t pid = spawn(hold_record, RECORD_VERSION);
  AWAIT(shared->arrived);
  mkdir(options.dir, 0700);
  cr_assert_eq(symlink(path_of("held"), record_path(1, RECORD_WAIT)), 0);
  cr_assert_eq(link(path_of("held"), record_path(2, RECORD_WAIT)), 0);
  cr_assert_eq(mkfifo(record_path(3, RECORD_WAIT), 0600), 0);
  cr_expect_eq(count_waiters(), 0);
  expect_plain_polling("damaged records");

  cr_assert_eq(unlink(record_path(2, RECORD_WAIT)), 0);
  cr_assert_eq(rename(path_of("held"), record_path(4, RECORD_WAIT)), 0);
  cr_expect_eq(count_waiters(), 1, "the same record counts once it is a plain file");
  kill_and_reap(pid);
}

Test(records, version_1_is_still_read) {
  /* The released layout, word by word. */
  uint64_t old[304 / 8] = {[1] = 1, [22] = 11, [33] = 12, [34] = 1, [35] = GIB, [37] = 13};
  memcpy(old, "gpushim", 8);
  old[2] = hash_of((const char *)&old[3], sizeof old - 3 * sizeof *old);
  struct record record;
  cr_assert_eq(record_parse(old, sizeof old, &record), RECORD_GOOD);
  cr_expect(record.counters.live == 11 && record.counters.waited_ns == 12);
  cr_expect(!record.counters.moved && !record.counters.paused_ns);
  cr_expect(record.finished && record.wanted == GIB && record.polled_at == 13);
  old[35]++;
  cr_expect_eq(record_parse(old, sizeof old, &record), RECORD_DAMAGED);
}

Test(records, version_2_is_still_read) {
  uint64_t old[320 / 8] = {[1] = 2, [22] = 11, [35] = 12, [36] = 1, [37] = GIB, [39] = 13};
  memcpy(old, "gpushim", 8);
  old[2] = hash_of((const char *)&old[3], sizeof old - 3 * sizeof *old);
  struct record record;
  cr_assert_eq(record_parse(old, sizeof old, &record), RECORD_GOOD);
  cr_expect(record.counters.live == 11 && record.counters.paused_ns == 12);
  cr_expect(!record.counters.peak_need && !record.counters.searches);
  cr_expect(record.finished && record.wanted == GIB && record.polled_at == 13);
}

Test(records, another_version_is_passed_over_in_silence) {
  pid_t pid = spawn(hold_record, RECORD_VERSION + 1);
  AWAIT(shared->arrived);
  mkdir(options.dir, 0700);
  cr_assert_eq(rename(path_of("held"), record_path(1, RECORD_WAIT)), 0);
  struct waiter waiter;
  neighbours_join(&waiter, &card, GIB, 0);
  cr_expect_eq(neighbours_poll(&waiter, 0), VERDICT_TRY);
  neighbours_leave(&waiter);
  cr_expect_str_empty(logged());
  cr_expect_eq(count_files(), 1);
  kill_and_reap(pid);
}

Test(records, an_empty_record_is_removed_only_when_it_is_old) {
  write_file(record_path(1, RECORD_USE), "", 0);
  write_file(record_path(2, RECORD_USE), "", 0);
  utimensat(AT_FDCWD, record_path(2, RECORD_USE), (struct timespec[2]){{1, 0}, {1, 0}}, 0);
  count_waiters();
  cr_expect_eq(access(record_path(1, RECORD_USE), F_OK), 0);
  cr_expect_eq(count_files(), 1);
}

Test(records, every_flipped_bit_is_noticed) {
  struct record record = {.pid = 7, .wanted = GIB};
  struct record parsed;
  record_seal(&record);
  cr_assert_eq(record_parse(&record, sizeof record, &parsed), RECORD_GOOD);
  for (size_t bit = 0; bit < 8 * sizeof record; bit++) {
    struct record changed = record;
    ((unsigned char *)&changed)[bit / 8] ^= (unsigned char)(1U << bit % 8);
    cr_assert_neq(record_parse(&changed, sizeof changed, &parsed), RECORD_GOOD, "bit %zu", bit);
  }
}

Test(records, the_default_folder_is_the_runtime_folder_if_that_is_usable) {
  struct folder folder;
  setenv("XDG_RUNTIME_DIR", base, 1);
  folder_locate(&folder, "");
  cr_expect_str_eq(folder.path, path_of("gpushim"));
  setenv("XDG_RUNTIME_DIR", path_of("missing"), 1);
  folder_locate(&folder, "");
  cr_expect(strstr(folder.path, "/run/user/") || strstr(folder.path, "/tmp/gpushim-"));
  cr_expect_null(strstr(folder.path, base));
}
