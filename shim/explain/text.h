/* The words that explain a failure. */
#pragma once

#include "shim/explain/advice.h"

/* Logs and traces the words for a framework that refused by itself. */
void refusal_log(int device, enum framework framework, uint64_t asked);

/* Logs them, and puts the diagnosis in the trace. `processes` is empty without NVML. */
void explanation_log(const struct failure *failure, const struct nvml_processes *processes);
