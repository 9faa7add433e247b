/* The words that explain a failure. */
#pragma once

#include "shim/explain/advice.h"

/* Logs them. `processes` is empty without NVML. */
void explanation_log(const struct failure *failure, const struct nvml_processes *processes);
