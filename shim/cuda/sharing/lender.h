/* Lends movable memory to the processes that present its ticket. The first ticket starts a thread,
 * which brings the pages to the card and keeps them there for as long as the borrower has them. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/cuda/sharing/ticket.h"

/* The same memory always gets the same ticket. False if the thread or its socket could not be made,
 * which the log explains. Keeps errno. */
bool lender_issue(const struct device *device, struct memory_name name, struct ticket *ticket);

/* Whether this process has issued it. */
bool lender_has_issued(const struct ticket *ticket);
