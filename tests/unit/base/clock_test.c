#include "shim/base/clock.h"

#include <criterion/criterion.h>
#include <poll.h>
#include <signal.h>
#include <sys/time.h>

enum { HANDLER_MS = 20, INTERRUPTIONS_MAX = 50 };

static volatile sig_atomic_t interruptions;

static void interrupt_soon(void) {
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
}

static void dawdle(int number) {
  (void)number;
  poll(NULL, 0, HANDLER_MS);
  if (++interruptions < INTERRUPTIONS_MAX) interrupt_soon();
}

/* The sleep has room for ten handlers. A slow machine fits fewer. */
Test(clock, time_in_signal_handlers_counts_as_slept) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = dawdle}, NULL);
  interrupt_soon();
  clock_sleep(CLOCK_SECOND / 1000 * 10 * HANDLER_MS);
  cr_expect_lt(interruptions, INTERRUPTIONS_MAX);
}
