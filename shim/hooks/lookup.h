/* Entry points that are newer than entry_points.h, through which work could pass the gate. */
#pragma once

/* The program is about to look this symbol up. Does not start the library; may leave a dlerror. */
void lookup_note_symbol(const char *symbol);
