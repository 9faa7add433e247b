/* A private folder that lasts as long as one child command. */
#pragma once

/* Makes the folder under TMPDIR, /tmp or /dev/shm, and returns its path, which LD_PRELOAD can hold.
 * Null if none can be made. */
char *scratch_create(void);

/* Removes the folder with its files, and frees the path. Does nothing for null. */
void scratch_remove(char *folder);
