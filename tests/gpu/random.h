// Seeded numbers that cost a few nanoseconds, so that they can be drawn inside a timed loop.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

class Random {
public:
  explicit Random(uint64_t seed) : state((seed + 1) * 0x9e3779b97f4a7c15) {}

  uint32_t next() {
    state = state * 6364136223846793005 + 1442695040888963407;
    return static_cast<uint32_t>(state >> 32);
  }
  // The count must be under 2^32.
  size_t below(size_t count) { return next() * uint64_t{count} >> 32; }
  bool percent(unsigned chance) { return below(100) < chance; }
  // Every power of two in the range is as likely as any other.
  size_t size(size_t least, size_t most) {
    return size_t(double(least) * std::pow(double(most) / double(least), next() / 0x1p32));
  }

private:
  uint64_t state;
};
