"""One rank of one run, in a process of its own: python -m bench.jobs.worker fork|run DESCRIPTOR.

With `fork`, the process imports everything, leaves CUDA alone, and forks a worker for each socket
and log that it is sent. So a worker is new to CUDA and to gpushim, but has nothing to import.
If some import did start CUDA, the worker replaces itself with `run`, and imports for itself.

A worker talks over its socket, and prints its traceback and exits if anything fails:

  receives an Order       warms up, and answers with the bytes that it still holds on the card
  receives the excess     builds the model, and answers with the seconds that this took
  receives None           runs the steps, and answers with their times and results
"""

import contextlib
import ctypes
import gc
import os
import re
import signal
import socket
import sys
import time
import traceback
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.jobs.alternatives import ALTERNATIVES
from bench.jobs.processes import Order
from bench.jobs.programs import PROGRAMS, join_on_one_card, torch

# The libraries import these only at first use.
MODULES = [
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    *(f"transformers.models.{n}.modeling_{n}" for n in ("llama", "olmoe", "vit", "t5", "clip")),
    "accelerate",
    "diffusers.hooks",
    "diffusers.pipelines.flux.pipeline_flux",
]
# An alternative is at its full speed from its third step, and may be slow, so it can stop early.
ENOUGH_STEPS, ENOUGH_S = 5, 1.0


class Counters(ctypes.Structure):
    """struct gpushim_counters."""

    NAMES = (
        *("size", "live", "pending", "idle", "held", "spilled", "peak_held", "peak_spilled"),
        *("allocations", "frees", "rescues", "failures", "waited_ns", "moved", "paused_ns"),
    )
    _fields_ = tuple((name, ctypes.c_uint64) for name in NAMES)


def gpushim_counters() -> dict[str, int]:
    """All are zero in a bare process."""
    counters = Counters()
    if read := getattr(ctypes.CDLL(None), "gpushim_v1_read_counters", None):
        read(0, ctypes.byref(counters), ctypes.c_size_t(ctypes.sizeof(counters)))
    return {name: getattr(counters, name) for name in Counters.NAMES}


def held_bytes() -> int:
    """Under gpushim, what PyTorch has reserved may be on the host."""
    counters = gpushim_counters()
    return counters["held"] if counters["size"] else int(torch.cuda.memory_reserved())


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def warm_up(order: Order) -> int:
    """Loads the kernels with one layer of the job, so that they take none of the run's room."""
    # cuDNN's attention compiles a plan for each new length, which would be most of what is timed.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if order.job.ranks > 1:
        join_on_one_card(f"{order.folder}/store", order.rank, order.job.ranks)
    program, shape = PROGRAMS[order.job.program], replace(order.job.shape, layers=1, steps=2)
    list(program.steps(program.build(shape), shape))
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    if trim := getattr(ctypes.CDLL(None), "gpushim_v1_trim", None):
        trim(0)
    return held_bytes()


def build(order: Order, excess: int) -> Any:
    torch.manual_seed(0)
    model = PROGRAMS[order.job.program].build(order.job.shape)
    if order.way in ALTERNATIVES:
        ALTERNATIVES[order.way](model, excess)
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
    return model


def time_steps(order: Order, model: Any) -> dict[str, Any]:
    may_stop = order.way in ALTERNATIVES and order.job.ranks == 1
    results, seconds = [], []
    began = time.perf_counter()
    for result in PROGRAMS[order.job.program].steps(model, order.job.shape):
        results.append(result)
        seconds.append(time.perf_counter() - began)
        if may_stop and len(seconds) >= ENOUGH_STEPS and sum(seconds[1:]) > ENOUGH_S:
            break
        began = time.perf_counter()
    return {"results": results, "steps_s": seconds}


def work(connection: Connection) -> None:
    order: Order = connection.recv()
    connection.send(warm_up(order))

    excess: int = connection.recv()
    resident, began = resident_bytes("VmRSS"), time.perf_counter()
    model = build(order, excess)
    connection.send(time.perf_counter() - began)

    connection.recv()
    answer, counters = time_steps(order, model), gpushim_counters()
    answer["held"] = held_bytes()
    answer["host"] = max(0, resident_bytes("VmHWM") - resident)
    connection.send(answer | {"peak": torch.cuda.max_memory_allocated(), "counters": counters})
    # Another rank may still need this one. The parent ends them all.
    connection.poll(None)


def become_worker(descriptor: int, log: int, folder: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(folder)
    try:
        torch.cuda.init()
    except RuntimeError as error:
        print(f"starting afresh, since CUDA does not work after the fork: {error}")
        os.set_inheritable(descriptor, True)
        os.execv(sys.executable, [sys.executable, "-m", __spec__.name, "run", str(descriptor)])
    work(Connection(descriptor))


def import_libraries() -> str:
    """Returns their names and versions."""
    versions = []
    for name in MODULES:
        # Only the cells that need a missing library fail.
        with contextlib.suppress(ImportError):
            import_module(name)
            package = name.split(".")[0]
            versions.append(f"{package} {version(package)}")
    return ", ".join(dict.fromkeys(versions))


def work_and_exit(descriptor: int, log: int, folder: str) -> None:
    """Inside the caller's loop, gpushim would take this handler for a retry after an error."""
    try:
        become_worker(descriptor, log, folder)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
    os._exit(1)


def fork_workers(parent: socket.socket) -> None:
    versions = import_libraries()
    # Collections in a worker then pass over the libraries' objects, and copy none of their pages.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    parent.send(versions.encode())
    while (request := socket.recv_fds(parent, 4096, 2))[0]:
        descriptor, log = request[1]
        if not (child := os.fork()):
            parent.close()
            work_and_exit(descriptor, log, request[0].decode())
        os.close(descriptor)
        os.close(log)
        parent.send(str(child).encode())


if __name__ == "__main__":
    if sys.argv[1] == "fork":
        fork_workers(socket.socket(fileno=int(sys.argv[2])))
    else:
        import_libraries()
        work(Connection(int(sys.argv[2])))
