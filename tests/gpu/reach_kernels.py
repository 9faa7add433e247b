"""Triton kernels for reach_programs.py, which find their operands in each way that Triton allows."""

from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
triton: Any = import_module("triton")
tl: Any = import_module("triton.language")

BLOCK = 1024


@triton.jit
def add_named(first, second, total, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(total + at, tl.load(first + at) + tl.load(second + at))


@triton.jit
def add_listed(table, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    first = tl.load(table).to(tl.pointer_type(tl.float32))
    second = tl.load(table + 1).to(tl.pointer_type(tl.float32))
    total = tl.load(table + 2).to(tl.pointer_type(tl.float32))
    tl.store(total + at, tl.load(first + at) + tl.load(second + at))


@triton.jit
def note_address(slot, tensor):
    tl.store(slot, tensor.to(tl.int64))


def table_of(way: str, operands: list[Any]) -> Any:
    addresses = torch.tensor([operand.data_ptr() for operand in operands])
    if way == "pinned":
        return addresses.pin_memory()
    if way == "uploaded":
        return addresses.cuda()
    table = torch.zeros(len(operands), dtype=torch.int64, device="cuda")
    for index, operand in enumerate(operands):
        note_address[(1,)](table[index:], operand)
    return table.clone() if way == "copied" else table


def sums(way: str) -> list[Any]:
    totals = []
    for length in BLOCK, 6 << 20:
        operands = [torch.rand(length, device="cuda") for _ in range(3)]
        grid = (length // BLOCK,)
        if way == "named":
            add_named[grid](*operands, BLOCK)
        else:
            table = table_of(way, operands)
            add_listed[grid](table, BLOCK)
            torch.cuda.synchronize()
        totals.append(operands[-1][::97].clone())
    return totals


TRIALS = {
    way: lambda way=way: sums(way) for way in ("named", "uploaded", "pinned", "stored", "copied")
}
