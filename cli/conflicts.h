/* The check of `gpushim doctor` for settings that defeat --fit or --spill. A framework's variable
 * is only a note, since the job may not use that framework. A setting that rules out host memory is
 * a problem under --fit. */
#pragma once

/* Call after options_read. */
void check_conflicts(void);
