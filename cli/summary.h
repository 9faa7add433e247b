/* The lines that end `gpushim run`, from the records that the command's processes left. */
#pragma once

void summary_print(const char *folder);

/* Moves the records to the folder of an enclosing `gpushim run`, for its summary. */
void summary_hand_over(const char *folder, const char *enclosing);
