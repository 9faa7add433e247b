/* The lines that end `gpushim run`, from the records that the command's processes left. */
#pragma once

void summary_print(const char *folder);

/* Gives the records to an enclosing `gpushim run`. */
void summary_hand_over(const char *folder, const char *enclosing);
