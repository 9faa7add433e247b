/* Lends movable memory to the processes that present a ticket for it. The first lender_issue starts
 * a thread, which brings the pages to the card and keeps them there until the loan ends. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/cuda/sharing/ticket.h"

/* Makes the ticket for `name`; the same memory always gets the same one. False if the thread or its
 * socket could not be made, which the log explains. Keeps errno. */
bool lender_issue(const struct device *device, struct memory_name name, struct ticket *ticket);

/* Whether the ticket is intact, and was issued by this process. */
bool lender_has_issued(const struct ticket *ticket);
