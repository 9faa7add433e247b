/* The checks of `gpushim doctor` that load the driver. A broken driver can crash or hang, so each
 * is meant for a process of its own. */
#pragma once

/* The driver and its devices. */
void probe_driver(void);

/* For a process that has `library` preloaded: whether each way to reach the allocator leads there.
 */
void probe_hooks(const char *library);
