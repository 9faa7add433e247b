/* Notices lookups of entry points that are newer than entry_points.h. They have no hook, so they
 * could queue work without passing the gate. */
#pragma once

/* Call when the program is about to dlsym a driver symbol that has no hook. If the symbol is newer
 * than NEWEST_DRIVER, no page moves any more. Does not start the library; may leave a message for
 * dlerror. */
void lookup_note_symbol(const char *symbol);
