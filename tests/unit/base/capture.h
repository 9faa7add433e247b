/* Files for tests that read what was logged. Each test is a process of its own. */
#pragma once

/* Enters a new, empty folder and sends stderr to the file "stderr" in it. */
void capture_start(void);

/* Removes the folder. */
void capture_stop(void);

/* The whole file, valid until the next call; empty if there is none. */
const char *contents(const char *path);
