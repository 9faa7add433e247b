/* The frameworks' own variables that defeat an option in force. Each is a note and not a problem,
 * since the job may not use that framework. */
#pragma once

/* Call after options_read. */
void check_conflicts(void);
