"""Jobs that hold 110% of a card: fit_programs.py cupy|jax CARD_BYTES.

Each steps many arrays through a recurrence on 32-bit integers, so the host knows every element
exactly. It prints "right" if they all are, and then the bytes that gpushim moved.
"""

import ctypes
import sys
from importlib import import_module
from typing import Any

ARRAYS, ROUNDS, PASSES = 22, 2, 4
FACTOR, MODULUS = 1664525, 1 << 32
MOVED_FIELD = 13


def advance(array: Any, term: Any) -> Any:
    return array * FACTOR + term


def run(xp: Any, step: Any, card: int) -> None:
    count = card * 11 // 10 // ARRAYS // 4
    uint32 = import_module("numpy").uint32
    arrays = [xp.arange(count, dtype="uint32") + uint32(i) for i in range(ARRAYS)]
    # Element n of an array is slope * n + offset.
    lines = [(1, i) for i in range(ARRAYS)]
    for _ in range(ROUNDS):
        for i in range(ARRAYS):
            for term in range(PASSES):
                arrays[i] = step(arrays[i], uint32(term))
                slope, offset = lines[i]
                lines[i] = slope * FACTOR % MODULUS, advance(offset, term) % MODULUS
    for i, (slope, offset) in enumerate(lines):
        wanted = xp.arange(count, dtype="uint32") * uint32(slope) + uint32(offset)
        assert bool((arrays[i] == wanted).all()), f"array {i} is wrong"
        assert int(arrays[i][-1]) == (slope * (count - 1) + offset) % MODULUS, f"array {i} is wrong"
    print("right")


def cupy(card: int) -> None:
    run(import_module("cupy"), advance, card)


def jax(card: int) -> None:
    module = import_module("jax")
    assert module.default_backend() == "gpu", "JAX is not using the GPU"
    run(import_module("jax.numpy"), module.jit(advance), card)


def moved(card: int = 0) -> int:
    """The field of that name in gpushim_counters."""
    fields = (ctypes.c_uint64 * (MOVED_FIELD + 1))()
    size = ctypes.c_size_t(ctypes.sizeof(fields))
    assert ctypes.CDLL(None).gpushim_v1_read_counters(card, fields, size)
    return int(fields[MOVED_FIELD])


if __name__ == "__main__":
    {"cupy": cupy, "jax": jax}[sys.argv[1]](int(sys.argv[2]))
    print("moved", moved())
