// Tells an avoidable out-of-memory error from a real one, without asking the library.
//
// Whatever may hold device memory is charged before it can and refunded after it no longer does: a
// block from before its allocation until its free has returned, the neighbour from before its start
// until after its exit. A refusal is avoidable if the charges, its own included, stayed within the
// safe level from the start of the call to its end. Pending frees are not charged, since the
// library has to drain them. Any other refusal may be real, and is only counted.
#pragma once

#include "tests/gpu/harness.h"

#include <mutex>
#include <optional>

// With the page that the block may keep from other use: one that is partly filled at either end,
// and half of each on average. Larger blocks lie on larger pages.
inline size_t charge_for(size_t bytes) { return bytes + (bytes < 128 * MiB ? 2 * MiB : 16 * MiB); }

class Budget {
public:
  struct Ticket {
    bool began_safe;
    uint64_t excesses;
  };

  explicit Budget(size_t safe_level) : safe(safe_level) {}

  std::optional<Ticket> charge(size_t bytes, size_t ceiling = SIZE_MAX) {
    std::lock_guard<std::mutex> lock(mutex);
    if (charged + bytes > ceiling) return std::nullopt;
    charged += bytes;
    excesses += charged > safe;
    return Ticket{charged <= safe, excesses};
  }

  void refund(size_t bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    charged -= bytes;
  }

  bool stayed_safe(Ticket ticket) {
    std::lock_guard<std::mutex> lock(mutex);
    return ticket.began_safe && ticket.excesses == excesses;
  }

  size_t total() {
    std::lock_guard<std::mutex> lock(mutex);
    return charged;
  }

  const size_t safe;

private:
  std::mutex mutex;
  size_t charged = 0;
  uint64_t excesses = 0;
};
