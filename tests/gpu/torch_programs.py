"""PyTorch programs that know nothing about gpushim: torch_programs.py NAME."""

import ctypes
import os
import subprocess
import sys
from typing import Any


def load_torch() -> Any:
    """PyTorch is optional, so the type checker must not need it."""
    return __import__("torch")


def train() -> None:
    """Print the exact losses of a seeded run whose tensors change size at every step."""
    from tests.gpu.training import Training

    training = Training(batch=8, deterministic=True)
    training.start()
    for step, length in enumerate((256, 96, 200, 64, 256, 160)):
        print("loss", training.step(length).item().hex())
        if step == 3:
            load_torch().cuda.empty_cache()


def take(size: int) -> None:
    """Allocate as a neighbour would, without the cost of starting PyTorch."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    code = (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size))
    )
    if code:
        sys.exit(f"the neighbour asked for {size >> 20} MiB and got CUDA error {code}")


def empty_cache() -> None:
    """Fill most of the card, empty the cache, and have a process without gpushim take it."""
    torch = load_torch()
    wanted = torch.cuda.mem_get_info()[0] * 9 // 10
    tensors = [torch.empty(1 << 30, dtype=torch.uint8, device="cuda") for _ in range(wanted >> 30)]
    tensors.clear()
    torch.cuda.empty_cache()
    bare = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = [sys.executable, __file__, "take", str(wanted)]
    sys.exit(subprocess.run(command, env=bare, timeout=20, check=False).returncode)


def double_in_place(pipe: Any) -> None:
    tensor = pipe.recv()
    tensor *= 2
    load_torch().cuda.synchronize()


def share() -> None:
    """Share a tensor from the middle of a segment. The child is forked before CUDA starts."""
    torch = load_torch()
    processes = torch.multiprocessing.get_context("fork")
    ours, theirs = processes.Pipe()
    child = processes.Process(target=double_in_place, args=(theirs,), daemon=True)
    child.start()
    tensors = [torch.full((1000,), value, device="cuda") for value in (1, 2, 3)]
    torch.cuda.synchronize()
    ours.send(tensors[1])
    child.join(30)
    found = [sorted(set(tensor.tolist())) for tensor in tensors]
    if child.exitcode != 0 or found != [[1], [4], [3]]:
        sys.exit(f"the child ended with {child.exitcode} and the tensors hold {found}")


def outgrow() -> None:
    """Train beside a tensor that leaves the training too little of the card."""
    from tests.gpu.training import Training, torch

    training = Training(64, deterministic=False)
    training.start()
    ballast = torch.ones(torch.cuda.mem_get_info()[0] - (2 << 30), dtype=torch.uint8, device="cuda")
    for _ in range(3):
        print("loss", training.step().item())
    print("finished", ballast[-1].item())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["train"]:
            train()
        case ["empty_cache"]:
            empty_cache()
        case ["share"]:
            share()
        case ["outgrow"]:
            outgrow()
        case ["take", size]:
            take(int(size))
        case _:
            sys.exit("usage: torch_programs.py train | empty_cache | share | outgrow | take BYTES")
