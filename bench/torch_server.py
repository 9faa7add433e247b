"""Trains on request: torch_server.py BATCH [deterministic]. It knows nothing of gpushim.

It says "= ready" after its imports. Then each line of input gets one such line of output:

  start          the first use of CUDA, and steps of several lengths; nothing if repeated
  slice SECONDS  milliseconds for one step
  losses COUNT   JSON: the losses of so many steps, their milliseconds, and the peak of live bytes
"""

import json
import sys
import time

from tests.gpu.training import LONGEST, Training, torch


def start(training: Training) -> str:
    if not training.steps:
        training.start()
        for length in (LONGEST // 2, LONGEST, LONGEST * 3 // 4, LONGEST, LONGEST):
            training.step(length).item()
    return "done"


def time_slice(training: Training, seconds: float) -> str:
    steps, began = 0, time.perf_counter()
    while not steps or time.perf_counter() - began < seconds:
        training.step().item()
        steps += 1
    return str((time.perf_counter() - began) * 1e3 / steps)


def losses(training: Training, count: int) -> str:
    training.start()
    found, times = [], []
    for _ in range(count):
        began = time.perf_counter()
        found.append(training.step().item().hex())
        times.append((time.perf_counter() - began) * 1e3)
    return json.dumps({"losses": found, "ms": times, "peak": torch.cuda.max_memory_allocated()})


def main() -> None:
    training = Training(int(sys.argv[1]), deterministic="deterministic" in sys.argv)
    print("= ready")
    for line in sys.stdin:
        match line.split():
            case ["start"]:
                answer = start(training)
            case ["slice", seconds]:
                answer = time_slice(training, float(seconds))
            case ["losses", count]:
                answer = losses(training, int(count))
            case _:
                sys.exit(f"cannot read the request {line!r}")
        print("=", answer)


if __name__ == "__main__":
    main()
