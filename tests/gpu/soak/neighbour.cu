// A process without the library that comes, takes the share announced for it, and goes.
#include "tests/gpu/random.h"
#include "tests/gpu/soak/soak.h"

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr size_t PIECE = 256 * MiB, CONTEXT_BYTES = GiB;
constexpr double STAY_S = 2;
constexpr int NOT_SERVED = 3;

// Memory may still be pending in the other process. A start on a full card can fail with other
// codes than the one for memory, and none of them is the library's.
template <typename Call> void keep_trying(double end, Call call) {
  CUresult code = call();
  for (; code == CUDA_ERROR_OUT_OF_MEMORY && now() < end; code = call()) sleep_ms(10);
  if (code == CUDA_SUCCESS) return;
  if (code != CUDA_ERROR_OUT_OF_MEMORY) printf("the neighbour got CUDA error %d\n", code);
  exit(NOT_SERVED);
}

void pause_for(const Soak &soak, double seconds) {
  for (double end = now() + seconds; now() < end && !soak.stopping;) sleep_ms(10);
}

} // namespace

// The argument is the number of pieces to take.
COLD_PROGRAM(neighbour) {
  CHECK(!preloaded(), "the neighbour must run without the library");
  size_t wanted = strtoull(argument(), nullptr, 10);
  CUcontext context = nullptr;
  keep_trying(now(), [] { return cuInit(0); });
  keep_trying(now() + STAY_S, [&] { return cuDevicePrimaryCtxRetain(&context, 0); });
  double end = now() + STAY_S;
  OK(cuCtxSetCurrent(context));
  for (CUdeviceptr piece = 0; wanted > 0; --wanted)
    keep_trying(end, [&] { return cuMemAlloc(&piece, PIECE); });
  while (now() < end) sleep_ms(10);
}

void host_neighbours(Soak &soak, uint64_t seed) {
  Random random(seed);
  for (pause_for(soak, 1); !soak.stopping; pause_for(soak, 1 + double(random.below(30)) / 10)) {
    size_t pieces = 1 + soak.capacity / 100 * (2 + random.below(9)) / PIECE;
    size_t share = pieces * PIECE + CONTEXT_BYTES;
    soak.budget.charge(share);
    // The workers make room as soon as they see the charge.
    pause_for(soak, 0.05);
    soak.neighbour_share = share;
    int status = run_program("neighbour", std::to_string(pieces).c_str(), false);
    CHECK(status == 0 || status == NOT_SERVED, "the neighbour ended with status %d", status);
    ++soak.visits;
    soak.visits_served += status == 0;
    soak.neighbour_share = 0;
    // The driver may still be taking the memory back.
    sleep_ms(300);
    soak.budget.refund(share);
  }
}
