/* The lines of `gpushim doctor`, on stdout. */
#pragma once

enum finding { FINDING_OK, FINDING_NOTE, FINDING_PROBLEM };

__attribute__((format(printf, 3, 4))) void finding(enum finding kind, const char *subject,
                                                   const char *pattern, ...);

/* Prints what to do about the last finding. */
void advice(const char *text);

/* The problems found so far, including those that the probes' child processes found. */
extern int problem_count;
