#include "shim/cuda/addresses.h"

#include "pool/pool.h"
#include "shim/options/options.h"

/* The range that gpushim asks for. Linux puts programs below it, and libraries and other mappings
 * above it. */
#define FIRST (UINT64_C(0x68) << 40)
#define LENGTH (UINT64_C(0x08) << 40)

CUresult addresses_reserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                           unsigned long long flags) {
  static _Atomic uint64_t taken;
  /* Data seldom points into a short range, such as a window. */
  if (options.mode == MODE_FIT && bytes >= GIB && bytes < LENGTH && alignment <= GIB) {
    /* The driver takes another address if this one is in use. */
    uint64_t wish = FIRST + atomic_fetch_add(&taken, round_up(bytes, GIB)) % LENGTH;
    if (driver_table.cuMemAddressReserve(address, bytes, alignment, wish, flags) == CUDA_SUCCESS)
      return CUDA_SUCCESS;
  }
  return driver_table.cuMemAddressReserve(address, bytes, alignment, 0, flags);
}
