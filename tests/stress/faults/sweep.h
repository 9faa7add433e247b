/* Every failure in turn. A scenario runs in a new process for each driver call that it leads to,
 * and for each request that the library makes of the host, with that one failing: once, and from
 * then on. Afterwards the failures stop, and all must be as if there had been none.
 *
 * A failing run prints its plan. With that FAULT_PLAN set, a scenario makes only that run. */
#pragma once

#include "tests/support/harness/program.h"
#include "tests/support/staged/host.h"

/* A small card keeps the number of pages, and so of runs, low. */
#define SMALL_CARD (256 * MIB)

/* SCENARIO(name, ways, settings, more fields of struct test_case...) { steps } */
#define SCENARIO(id, ways, settings, ...)                                                          \
  static void id##_steps(void);                                                                    \
  CASE(id, ways, .env = {"PRELOAD=", "SIM_MEMORY=256M", "GPUSHIM_LOG_FILE=log", LIST settings},    \
       .slow = true, __VA_ARGS__) {                                                                \
    sweep(id##_steps);                                                                             \
  }                                                                                                \
  static void id##_steps(void)
#define LIST(...) __VA_ARGS__
#define ONCE .each = {NULL}

void sweep(void (*scenario)(void));

/* Calls between these two are the scenario's preparation, and do not fail. They do not nest. */
void spare(void);
void expose(void);
/* Spares steps as well. */
#define WITHOUT_FAILURES(...)                                                                      \
  do {                                                                                             \
    shelter(true);                                                                                 \
    __VA_ARGS__;                                                                                   \
    shelter(false);                                                                                \
  } while (false)
void shelter(bool sheltered);
/* Whether anything has been made to fail so far, and whether more will. */
bool has_failed(void);
bool keeps_failing(void);

/* A call may fail only for a reason. It has then changed nothing, and works when it is spared. */
#define STEP(call)                                                                                 \
  do {                                                                                             \
    step_begin();                                                                                  \
    if (step_failed(HERE, #call, call)) OK(call);                                                  \
    expose();                                                                                      \
  } while (false)
void step_begin(void);
bool step_failed(const char *where, const char *call, CUresult code);

/* steps.c: blocks that are painted when they are handed out, and checked before they are freed */

struct block {
  CUdeviceptr address; /* 0 once it is gone */
  size_t bytes;
  uint8_t owner;
};

struct block *plain(size_t bytes, CUstream stream);
/* A null pool is the device's current one. */
struct block *ordered(size_t bytes, CUmemoryPool pool, CUstream stream);
/* One of the two, as BOTH_STORES says. */
struct block *either(size_t bytes, CUstream stream);
/* Queues a check of the contents. */
void verify(const struct block *block, CUstream stream);
void free_plain(struct block *block, CUstream stream);
void free_ordered(struct block *block, CUstream stream);
void free_either(struct block *block, CUstream stream);

/* With the failures over: frees the rest, and requires empty accounts and a whole card. */
void expect_recovery(void);
