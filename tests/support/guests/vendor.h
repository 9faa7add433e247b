#pragma once

#include "tests/support/sim/sim.h"

SIM_API CUresult vendor_allocate(CUdeviceptr *block, size_t bytes);
/* On the legacy stream, as a kernel that rereads its operand. */
SIM_API CUresult vendor_launch(sim_work work);
/* The driver hears only a question about the first byte. */
SIM_API CUresult vendor_register(CUdeviceptr address);
