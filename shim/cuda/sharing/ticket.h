/* A ticket names movable memory of one process, the lender, to another one. It takes the place of
 * the driver's IPC handle, or lies in a file whose descriptor takes the place of the driver's.
 *
 * The borrower connects to the lender's socket and sends the ticket. It gets a `terms`, and then
 * each page's length with the driver's descriptor for it. The loan ends with the connection. Each
 * side talks only to a process of its own user. Nothing here keeps errno. */
#pragma once

#include "pool/sharing.h"

#include <sys/types.h>

struct ticket {
  char magic[8];
  uint64_t lender; /* random, and public as a part of the socket's name */
  uint64_t secret; /* random */
  struct memory_name name;
  uint64_t ordinal, unused;
  uint64_t checksum;
};

struct terms {
  int64_t status; /* the pool's */
  struct loan_extent extent;
};

/* Fills in the magic and the checksum. */
void ticket_seal(struct ticket *ticket);
/* Whether it is meant to be a ticket, and whether it is one. */
bool ticket_is_ours(const struct ticket *ticket);
bool ticket_is_intact(const struct ticket *ticket);

/* Each function that makes a descriptor gives -1 if it cannot. */

int ticket_store(const struct ticket *ticket);
/* False for any other descriptor. */
bool ticket_load(int descriptor, struct ticket *ticket);
/* Opens the file behind another process's descriptor, if it is a ticket's. */
int ticket_open_in(pid_t process, int descriptor);

int ticket_listen(uint64_t lender);
int ticket_accept(int listener);
int ticket_connect(uint64_t lender);
/* Unlike close alone, it ends the connection for forked children too. */
void ticket_hang_up(int connection);

/* One message, with a descriptor unless that is -1 or null. Both have a deadline. */
bool ticket_send(int connection, const void *message, size_t bytes, int descriptor);
bool ticket_receive(int connection, void *message, size_t bytes, int *descriptor);
