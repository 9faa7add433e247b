/* A card that only keeps time, with an H100's costs: the program's streams, the bus in each
 * direction and the mover run side by side. One thread plays both the program and the mover, each
 * on a clock of its own. */
#pragma once

#include "pool/paging.h"

/* Bytes in a ms. */
#define CARD_RATE UINT64_C(3350000000)
/* For a GiB: a copy alone, and a kernel's pass over host pages. */
#define COPY_NS (20 * MILLISECOND)
#define PASS_NS (22 * MILLISECOND)

extern const struct backend timeline_backend;

struct timeline_totals {
  uint64_t to_card, to_host, mapped, hashed; /* bytes */
  uint64_t rounds;                           /* of our kernels */
};

extern struct timeline_totals timeline_totals;

void timeline_begin(struct pool *pool, uint64_t card);
/* The program's clock, in ns. */
uint64_t timeline_now(void);
/* The program spends this long on the host, or waits for the device, while the mover goes on. */
void timeline_spend(uint64_t ns);
void timeline_synchronize(void);
struct queue timeline_stream(uint64_t id);
void timeline_launch(struct queue stream, uint64_t ns);

/* Supplied by the program: a number that changes whenever these bytes do. */
uint64_t timeline_contents(uint64_t address, uint64_t bytes);
