/* Which pages come to the card, and which make way for them. */
#pragma once

#include "pool/paging/history.h"

/* A page that can move. The caller sets the first five. */
struct candidate {
  void *page;
  struct history *history;
  uint64_t address, bytes;
  bool on_host;
  bool moves;
  bool is_empty; /* for the caller: it moves without a copy */
  struct forecast forecast;
  unsigned cost;
  uint64_t rank;
};

struct situation {
  uint64_t launch;     /* whose needs are to be met */
  uint64_t now;        /* the latest launch */
  uint64_t room;       /* on the card */
  uint64_t host_room;  /* by how much the bytes on the host may grow */
  bool only_into_room; /* no page is to make way for another */
  uint64_t wanted;     /* room to make, besides */
};

/* Sorts the candidates, those on the host first and each kind in the order of its moves, and sets
 * `moves`. Returns whether any does. */
bool plan_moves(struct candidate *candidates, size_t count, struct situation situation);
