/* The lines of `gpushim doctor`, on stdout. */
#pragma once

enum finding { FINDING_OK, FINDING_NOTE, FINDING_PROBLEM };

__attribute__((format(printf, 3, 4))) void finding(enum finding kind, const char *subject,
                                                   const char *pattern, ...);

/* What to do about the finding before it. */
void advice(const char *text);

/* So far, with those of the probes' processes. */
extern int problem_count;
