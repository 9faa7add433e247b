/* A ticket names movable memory of one process, the lender, to another, the borrower. It takes the
 * place of the driver's IPC handle, or lies in a file whose descriptor takes the place of the
 * driver's descriptor.
 *
 * The borrower connects to the lender's socket and sends the ticket. It gets a struct terms, and
 * then each page's length with the driver's descriptor for that page. The loan ends with the
 * connection. Each side talks only to a process of its own user. Any function here may change
 * errno. */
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
  int64_t status; /* an enum status, from pool_lend */
  struct loan_extent extent;
};

/* Fills in the magic and the checksum. */
void ticket_seal(struct ticket *ticket);
/* ticket_is_ours checks only the magic, which tells a ticket from a handle of the driver's.
 * ticket_is_intact also checks the checksum. */
bool ticket_is_ours(const struct ticket *ticket);
bool ticket_is_intact(const struct ticket *ticket);

/* Each function that makes a descriptor gives -1 if it cannot. */

/* Writes the ticket to a new in-memory file, and returns that file's descriptor. */
int ticket_store(const struct ticket *ticket);
/* Reads the ticket from such a file. False if the descriptor is of anything else. */
bool ticket_load(int descriptor, struct ticket *ticket);
/* Opens the file behind another process's descriptor, through /proc, if the file holds a ticket. */
int ticket_open_in(pid_t process, int descriptor);

int ticket_listen(uint64_t lender);
int ticket_accept(int listener);
int ticket_connect(uint64_t lender);
/* Shuts the connection down and closes it, which ends it for forked children too. */
void ticket_hang_up(int connection);

/* Send or receive one message of exactly `bytes`, with a descriptor unless `descriptor` is -1 or
 * null. They time out after 5 s in the lender, and after 60 s in the borrower. */
bool ticket_send(int connection, const void *message, size_t bytes, int descriptor);
bool ticket_receive(int connection, void *message, size_t bytes, int *descriptor);
