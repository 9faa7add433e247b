/* Black-box cases. Each run of a case is a process of its own, over the simulated driver, in an
 * empty folder and with a clean environment. tests/support/cases.py starts and judges it.
 *
 *   CASE(a_block_is_reused, POOL, .env = {"GPUSHIM_IDLE=never"}) {
 *     start();
 *     OK(cuMemFree(allocate(MIB)));
 *     EQUAL(sim_count_objects().blocks, 1);
 *   }
 *
 * A run passes if it exits with 0 before its deadline, and writes nothing to stdout. It must write
 * nothing to stderr either, except what `says` and `talks` allow. */
#pragma once

#include "pool/units.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The ways to run a case. */
enum {
  HELPER = 0,      /* only when another case starts it */
  BARE = 1 << 0,   /* without gpushim */
  POOL = 1 << 1,   /* preloaded, with the defaults */
  ASYNC = 1 << 2,  /* GPUSHIM_FREE=async */
  RESCUE = 1 << 3, /* GPUSHIM_MODE=rescue */
  OFF = 1 << 4,    /* GPUSHIM_MODE=off */
  POOLING = POOL | ASYNC,
  PRELOADED = POOLING | RESCUE,
  ALWAYS = BARE | PRELOADED,
};

enum { MOST_SETTINGS = 24, EXIT_SKIPPED = 77 };

struct test_case {
  const char *file, *name;
  void (*body)(void);
  unsigned ways;
  /* NAME=VALUE. PRELOAD lists the libraries to preload, in order; a bare run leaves ours out. */
  const char *env[MOST_SETTINGS];
  const char *each[MOST_SETTINGS]; /* the case runs once with each of these added to `env` */
  const char *says;                /* preloaded, exactly one line of the log holds this text */
  bool talks;                      /* preloaded, the log may hold anything */
  bool slow;                       /* it may take minutes, and keeps deadlines of its own */
  struct test_case *next;
};

void case_register(struct test_case *test);

/* In place of the ways, for a program that is linked to the code under test. */
#define LINKED POOL, .env = {"PRELOAD="}

/* CASE(name, ways, fields of struct test_case...) { body } */
#define CASE(id, ...)                                                                              \
  static void id(void);                                                                            \
  __attribute__((constructor)) static void register_##id(void) {                                   \
    static struct test_case test = {                                                               \
        .file = __FILE__, .name = #id, .body = (id), .ways = __VA_ARGS__};                         \
    case_register(&test);                                                                          \
  }                                                                                                \
  static void id(void)

#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)
#define HERE __FILE__ ":" QUOTE_VALUE(__LINE__)
#define COUNT(array) (sizeof(array) / sizeof *(array)) // NOLINT(bugprone-sizeof-expression)

/* Assertions end the run at once. */

__attribute__((format(printf, 2, 3))) _Noreturn void fail(const char *where, const char *format,
                                                          ...);
_Noreturn void skip(const char *reason);
void check_range(const char *where, const char *text, uint64_t value, uint64_t least,
                 uint64_t most);

#define EXPECT(condition) ((condition) ? (void)0 : fail(HERE, "not true: %s", #condition))
#define BETWEEN(value, least, most)                                                                \
  check_range(HERE, #value, (uint64_t)(value), (uint64_t)(least), (uint64_t)(most))
#define AT_LEAST(value, least) BETWEEN(value, least, UINT64_MAX)
#define AT_MOST(value, most) BETWEEN(value, 0, most)
#define EQUAL(value, expected)                                                                     \
  do {                                                                                             \
    uint64_t wanted = (uint64_t)(expected);                                                        \
    BETWEEN(value, wanted, wanted);                                                                \
  } while (0)
#define EVENTUALLY(condition)                                                                      \
  for (uint64_t give_up = now_ms() + 15000; !(condition); sleep_ms(2))                             \
    if (now_ms() > give_up) fail(HERE, "never became true: %s", #condition)

/* Whether this run is of one of `ways`. */
bool running(unsigned ways);
bool setting_is(const char *name, const char *value);
/* 0 if it is not set. */
uint64_t setting_number(const char *name);
bool is_sanitized(void);
/* Lines on stderr so far that hold `text`. */
size_t logged(const char *text);
size_t lines_with(int descriptor, const char *text);

uint64_t now_ms(void);
void sleep_ms(unsigned ms);
size_t thread_count(void);
void in_thread(void *(*function)(void *), void *argument);

/* The address that a look-up gave, with the type of `function`. */
#define AS(function, address) (__extension__(__typeof__(&(function)))(address))
/* Whether `address` is in a library whose file name holds `name`. */
bool is_in(const char *name, const void *address);

/* Children inherit the environment, stdout and stderr. Statuses are 128 + N after signal N. */

const char *own_path(void);
int wait_for(pid_t child);
int run_program(const char *const *arguments);
/* Becomes the named HELPER case. */
_Noreturn void exec_helper(const char *name);
int run_helper(const char *name);
/* The same without any preload. */
int run_bare_helper(const char *name);
