"""Jobs that are too large for a card of 2 GiB, as they are and with gpushim's advice followed.

advice_programs.py JOB [CHANGE ...] runs the job once for each change, or else as it is. Each run
prints its seconds for one row of the batch, and its peak of tensors. A change is a word of the
job's own, or a percentage of the batch. TURNS names a file whose lock lets one process use the card
at a time. DEVICE=cpu with SHRINK=16 tries the jobs out without a GPU.
"""

import fcntl
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

torch = import_module("torch")
checkpoint = import_module("torch.utils.checkpoint").checkpoint
DEVICE, SHRINK = os.environ.get("DEVICE", "cuda"), int(os.environ.get("SHRINK", "1"))
STEPS = 16

Job = tuple[Callable[[], Any], int]
"""A step, and the rows of its batch."""


def blocks(count: int, width: int, dtype: Any) -> Any:
    nn, width = torch.nn, width // SHRINK
    linear = partial(nn.Linear, bias=False, device=DEVICE, dtype=dtype)
    return nn.ModuleList(
        nn.Sequential(linear(width, 4 * width), nn.GELU(), linear(4 * width, width))
        for _ in range(count)
    )


def forward(model: Any, rows: int, checkpoints: bool = False) -> Any:
    weight = model[0][0].weight
    state = torch.randn(rows, weight.shape[1], device=DEVICE, dtype=weight.dtype)
    for block in model:
        state = state + (
            checkpoint(block, state, use_reentrant=False) if checkpoints else block(state)
        )
    return state.mean()


def train(model: Any, optimizer: Any, rows: int, checkpoints: bool = False) -> Any:
    loss = forward(model, rows, checkpoints)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def scaled(rows: int, change: str) -> int:
    return rows * int(change) // 100 if change.isdigit() else rows


def activations(change: str) -> Job:
    model, rows = blocks(16, 1024, torch.bfloat16), scaled(12000 // SHRINK, change)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    return partial(train, model, optimizer, rows, change == "checkpointing"), rows


def search(_change: str) -> Job:
    model, best = blocks(16, 1024, torch.bfloat16), 0
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    for rows in 1500, 4500, 13500:
        try:
            train(model, optimizer, rows // SHRINK)
        except torch.OutOfMemoryError:
            break
        best = rows // SHRINK
    optimizer.zero_grad()
    return partial(train, model, optimizer, best), best


def state(change: str) -> Job:
    model = blocks(6, 2048, torch.float32)
    kind = torch.optim.Adafactor if change == "Adafactor" else partial(torch.optim.Adam, fused=True)
    return partial(train, model, kind(model.parameters(), 1e-6), 64), 64


def weights(change: str) -> Job:
    model = blocks(24, 2048, torch.bfloat16 if change == "halved" else torch.float32)
    rows = scaled(4, change)
    return partial(forward, model.requires_grad_(False), rows), rows


def cache(change: str) -> Job:
    model, rows = blocks(8, 1024, torch.bfloat16).requires_grad_(False), scaled(32, change)
    new = partial(torch.randn, device=DEVICE, dtype=torch.bfloat16)
    keys = [new(rows, 6000 // SHRINK, 1024 // SHRINK) for _ in model]

    def step() -> Any:
        token = new(rows, 1, 1024 // SHRINK)
        for i, block in enumerate(model):
            keys[i] = torch.cat([keys[i], token], 1)
            token = block((token @ keys[i].mT).softmax(-1) @ keys[i])
        return token.mean()

    return step, rows


def time_job(job: Callable[[str], Job], change: str) -> None:
    step, rows = job(change)
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        step().item()
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0
    seconds = statistics.median(times[STEPS // 2 :]) / rows
    print(f"result {change or 'unchanged'} {seconds:.3e} {peak}")


def main(name: str, *changes: str) -> None:
    jobs = {job.__name__: job for job in (activations, search, state, weights, cache)}
    # The first optimiser imports much, and that is not to count as a part of the run.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    if changes:
        forward(blocks(1, 1024, torch.bfloat16), 64).item()
    if "TURNS" in os.environ:
        fcntl.flock(os.open(os.environ["TURNS"], os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
    for change in changes or [""]:
        time_job(jobs[name], change)


if __name__ == "__main__":
    main(*sys.argv[1:])
