/* The checks of `gpushim doctor` that load the driver. A broken driver can crash or hang, so each
 * is meant for a process of its own. */
#pragma once

/* Checks the driver and its devices, and prints the findings. */
void probe_driver(void);

/* Checks that a linked call, dlsym and cuGetProcAddress all find the cuMemAlloc of `library`, which
 * this process must have preloaded. */
void probe_hooks(const char *library);
