/* A private folder that lasts as long as one child command. */
#pragma once

/* Under TMPDIR or /tmp, with a name that LD_PRELOAD can hold. Null if none can be made. */
char *scratch_create(void);

/* Removes the folder with its files, and frees the name. Takes null. */
void scratch_remove(char *folder);
