/* When a page was used, and when it will be next. Time is counted in launches. */
#pragma once

#include "pool/pool.h"

enum {
  GAPS = 24,
  PAYMENTS_MAX = 3,
  BURST = 16, /* uses that are closer than this count as one */
};

/* Costs are in eighths of a pass over a page on the host. */
enum {
  PASS = 8,
  ROUND_TRIP = 7 * PASS / 2, /* going to the host and coming back, each time in another's place */
  COST_UNKNOWN = 1000,
};

enum need {
  NEED_NONE,
  NEED_IF_PAID, /* it has been read in place for what a move costs */
  NEED_NOW,
};

struct history {
  uint64_t last;       /* launch; 0 if there was none */
  uint64_t renewed;    /* the launch that last gave it new data */
  uint64_t since;      /* the first launch that `passed` counts */
  uint64_t passed;     /* bytes that kernels have gone over on the host */
  uint64_t needed_by;  /* the launch that `need` is of */
  uint32_t gaps[GAPS]; /* between bursts, the latest first */
  uint32_t ends[GAPS]; /* of the burst before each gap */
  uint8_t costs[GAPS]; /* of the same */
  uint8_t cost;        /* of the latest burst */
  uint8_t gap_count;
  uint8_t need;
  uint8_t payments; /* how often it has paid for a move and stayed, up to PAYMENTS_MAX */
  bool is_cheap;    /* the last plan found it cheaper in place than moved in each cycle */
};

/* How a launch uses an operand. */
enum {
  USE_REREADS = 1,
  USE_IS_FIRST = 2,  /* of this tensor */
  USE_IN_A_LIST = 4, /* among many, where the same one may be named again by the next launch */
  USE_IS_SPARSE = 8,
  /* No uses, but a log of them has these too. */
  TENSOR_BEGINS = 64,
  TENSOR_ENDS = 128,
};

struct operand {
  struct span span;
  unsigned use;
};

/* Adds USE_REREADS to those operands of a tiled kernel that it reads many times. */
void operands_find_reread(struct operand *operands, size_t count);
/* Adds USE_IS_SPARSE to those of any other kernel that it only picks from. */
void operands_find_sparse(struct operand *operands, size_t count, uint64_t threads);

/* A launch uses `bytes` of a page of `page_bytes`. Returns whether it should leave the host. */
bool history_note(struct history *history, uint64_t launch, unsigned use, uint64_t bytes,
                  uint64_t page_bytes, bool on_host);

struct forecast {
  uint64_t distance; /* to the next use */
  uint64_t cycle;    /* after which its uses repeat, or 0 */
  bool is_known;     /* otherwise the distance is only the time since the last use */
  bool is_lasting;   /* it has kept its data for a whole cycle, as weights do */
};

struct forecast history_forecast(const struct history *history, uint64_t now);

/* What the page would have cost on the host in its last cycle of this many launches. */
unsigned history_cost(const struct history *history, uint64_t now, uint64_t cycle);
