/* The wording of an explanation. Only explain.c calls these, under its lock. */
#pragma once

#include "shim/explain/advice.h"

/* Logs and traces the text for explain_refusal. */
void refusal_log(int device, enum framework framework, uint64_t asked);

/* Logs the explanation, and puts its diagnosis in the trace. `processes` is empty without NVML. */
void explanation_log(const struct failure *failure, const struct nvml_processes *processes);
