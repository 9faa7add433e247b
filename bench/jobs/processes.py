"""The benchmark's side of the processes of worker.py."""

import contextlib
import multiprocessing.connection
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.jobs.catalogue import Environment, Job
from tests.gpu.processes import TORCH_ALLOCATORS, Failed, environment_for, kill_group

WORKER = "bench.jobs.worker"
EXIT_S = 10
VARIABLES: dict[Environment, dict[str, str]] = {
    "bare": {},
    "expandable": TORCH_ALLOCATORS["expandable_segments"],
    "gpushim": {},
    "fit": {"GPUSHIM_MODE": "fit"},
}


class Late(Failed):
    """A process did not answer in time."""


@dataclass(frozen=True)
class Order:
    job: Job
    way: str
    rank: int
    folder: Path


class Forker:
    """A process that has paid for the imports, in one environment."""

    def __init__(self, environment: Environment, library: Path | None, scratch: Path) -> None:
        self.log = scratch / f"{environment}.log"
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-m", WORKER, "fork", str(theirs.fileno())]
        variables = VARIABLES[environment] | {
            # Otherwise asking whether there is a GPU starts CUDA, which no fork survives.
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
            # Each run has its own records, so gpushim takes no waiting worker for a neighbour.
            # The path is fixed before the fork, and so it leads through each worker's own folder.
            "GPUSHIM_DIR": "/proc/self/cwd/records",
            "HF_HUB_OFFLINE": "1",
        }
        with theirs, self.log.open("a") as log:
            self.process = subprocess.Popen(
                command,
                env=environment_for(command, library, variables),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def receive(self, seconds: float) -> str:
        """The first answer names the libraries' versions, and each later one a worker."""
        self.socket.settimeout(max(seconds, 0.01))
        with contextlib.suppress(OSError):
            if answer := self.socket.recv(4096):
                return answer.decode()
        raise Failed(f"{self.log.read_text(errors='replace')}the importing process gave no answer")

    def fork(self, order: Order, log: Path) -> tuple[int, multiprocessing.connection.Connection]:
        ours, theirs = multiprocessing.Pipe()
        with theirs, log.open("a") as file, contextlib.suppress(OSError):
            socket.send_fds(self.socket, [bytes(order.folder)], [theirs.fileno(), file.fileno()])
        return int(self.receive(EXIT_S)), ours

    def close(self) -> None:
        """Its workers end too."""
        kill_group(self.process.pid)
        self.process.wait()
        self.socket.close()


class Ranks:
    """The workers of one run. They start to warm up at once."""

    def __init__(self, forker: Forker, job: Job, way: str, folder: Path) -> None:
        self.log = folder / "log"
        orders = [Order(job, way, rank, folder) for rank in range(job.ranks)]
        self.workers = dict(forker.fork(order, self.log) for order in orders)
        for connection, order in zip(self.workers.values(), orders, strict=True):
            with contextlib.suppress(OSError):
                connection.send(order)

    def send(self, request: object) -> None:
        for connection in self.workers.values():
            with contextlib.suppress(OSError):
                connection.send(request)

    def receive(self, end: float, meanwhile: Callable[[], object] = lambda: None) -> list[Any]:
        """An answer from each rank, by that time of the monotonic clock."""
        answers: dict[object, Any] = {}
        while waiting := [each for each in self.workers.values() if each not in answers]:
            multiprocessing.connection.wait(waiting, 0.02)
            meanwhile()
            try:
                answers |= {each: each.recv() for each in waiting if each.poll()}
            except (EOFError, OSError) as error:
                raise Failed("a worker ended early") from error
            if len(answers) < len(self.workers) and time.monotonic() > end:
                raise Late("a worker did not answer in time")
        return [answers[connection] for connection in self.workers.values()]

    def logged(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def finish(self) -> None:
        """Returns once the processes are gone, and their memory is free."""
        workers, self.workers = self.workers, {}
        for pid, connection in workers.items():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            connection.close()
        end = time.monotonic() + EXIT_S
        while any(Path(f"/proc/{pid}").exists() for pid in workers) and time.monotonic() < end:
            time.sleep(0.005)
