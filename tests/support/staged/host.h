/* The staged library is the real one's object files, linked to a host that the test controls.
 *
 * Its clock is virtual: it moves when the library reads it or sleeps, and at host_pass(). Its
 * background thread runs only inside host_pass(), while the program stands still, and its movers
 * only then and while another thread waits. So what the library does depends on the program's calls
 * alone. The program's own calls of libc, and the simulated driver's, are not affected. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HOST_API __attribute__((visibility("default")))

/* Lets this much time go by, with the ticks that fall in it. */
HOST_API void host_pass(uint64_t ms);
/* Moves the clock, and runs nothing. */
HOST_API void host_skip(uint64_t ms);
/* `function` stands for the card's progress: it is called whenever the library waits a moment. */
HOST_API void host_on_sleep(void (*function)(void));

/* The first of the pools' invariants that does not hold, or null. */
HOST_API const char *host_broken_rule(void);

/* Fails the library's `nth` request from now for memory, a thread, a thread key or an exit handler;
 * with `from_then_on`, all later ones too. These three work as sim_fail and its relatives do. */
HOST_API void host_fail(uint64_t nth, bool from_then_on);
HOST_API void host_fail_pause(bool paused);
HOST_API uint64_t host_failures(void);
