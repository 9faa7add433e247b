"""One library's cache holds the card while another asks for it. Knows nothing about gpushim."""

import contextlib
import ctypes
import importlib
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

# All are optional, so the type checker must not need them.
torch: Any = importlib.import_module("torch")
cupy: Any = importlib.import_module("cupy")
numba: Any = importlib.import_module("numba.cuda")

MIB = 1 << 20
EXTENSION = """
int take(int (*allocate)(void *, unsigned long), int (*release)(void *), unsigned long size) {
  void *block;
  return allocate(&block, size) || release(block);
}
"""


def with_torch(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def with_cupy(size: int) -> Any:
    return cupy.empty(size, dtype="uint8")


def with_numba(size: int) -> Any:
    return numba.device_array(size, dtype="uint8")


def with_the_gil(size: int) -> None:
    """As a C extension would, beside a thread such as a progress bar's."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/extension.so"]
        subprocess.run(command, input=EXTENSION, text=True, check=True)
        extension = ctypes.PyDLL(f"{folder}/extension.so")
    driver = ctypes.CDLL("libcuda.so.1")
    if extension.take(driver.cuMemAlloc_v2, driver.cuMemFree_v2, ctypes.c_ulong(size)):
        raise MemoryError


def empty_caches() -> None:
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    numba.current_context().deallocations.clear()


def handover(cache: Callable[[int], Any], percent: int, ask: Callable[[int], Any]) -> None:
    card = torch.cuda.mem_get_info()[0]
    cache(card * percent // 100)
    wanted = card * 92 // 100
    if torch.cuda.mem_get_info()[0] >= wanted:
        raise RuntimeError("the first library cached nothing, so there is nothing to flush")
    ask(wanted)


def first_matrix_product() -> None:
    """cuBLAS starts, and allocates for itself, when PyTorch's cache has the whole card."""
    ones = torch.ones(256, 256, device="cuda")
    tensors = []
    for size in (8192 * MIB, 256 * MIB, 12 * MIB):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                tensors.append(with_torch(size))
    tensors.clear()
    if (total := (ones @ ones).sum().item()) != 256**3:
        raise RuntimeError(f"the product adds up to {total}")


SCENARIOS: dict[str, Callable[[], None]] = {
    "PyTorch to cuBLAS": first_matrix_product,
    "PyTorch to CuPy": lambda: handover(with_torch, 60, with_cupy),
    "PyTorch to Numba": lambda: handover(with_torch, 60, with_numba),
    "CuPy to PyTorch": lambda: handover(with_cupy, 60, with_torch),
    # Numba postpones frees only up to a fifth of the card.
    "Numba to PyTorch": lambda: handover(with_numba, 15, with_torch),
    "PyTorch to an extension": lambda: handover(with_torch, 60, with_the_gil),
}


def main() -> int:
    for start in (with_torch, with_cupy, with_numba):
        start(MIB)
    failures = []
    for name, scenario in SCENARIOS.items():
        empty_caches()
        print(f"from {name}")
        try:
            scenario()
        except Exception as error:  # noqa: BLE001 - each library has errors of its own
            failures.append(f"from {name}: {type(error).__name__}: {str(error)[:200]}")
    print("\n".join(failures))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
