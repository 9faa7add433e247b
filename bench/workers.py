"""Processes that stay alive between requests, so that several can take turns on the card."""

import contextlib
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench.results import Result
from tests.gpu.processes import (
    Command,
    Failed,
    environment_for,
    kill_group,
    skip_if_unknown,
)

ALL_CORES = sorted(os.sched_getaffinity(0))
# Cores differ in speed and in load, so processes that are compared run on the same ones.
FEW_CORES = ALL_CORES[-4:]


class Worker:
    """Answers each line on its input with one line on its output."""

    def __init__(self, command: Command, library: Path | None, variables: dict[str, str]) -> None:
        self.name = f"{'preloaded' if library else 'bare'} {' '.join(map(str, command))}"
        self.variables = variables
        self.log, path = tempfile.mkstemp()
        os.unlink(path)
        self.process = subprocess.Popen(
            command,
            env=environment_for(command, library, variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )

    def logged(self) -> str:
        return os.pread(self.log, os.fstat(self.log).st_size, 0).decode(errors="replace")

    def send(self, request: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{request}\n".encode())

    def receive(self, seconds: float = 30) -> str:
        """The line that answers the oldest request, without the "= " that marks an answer."""
        assert self.process.stdout
        end = time.monotonic() + seconds
        other = line = b""
        cause = f"no answer within {seconds:g} s"
        while select.select([self.process.stdout], [], [], max(0, end - time.monotonic()))[0]:
            if not (byte := self.process.stdout.read(1)):
                cause = "ended early"
                break
            line += byte
            if byte != b"\n":
                continue
            if line.startswith(b"= "):
                return line[2:].decode().strip()
            other, line = other + line, b""
        kill_group(self.process.pid)
        self.skip_if_unknown()
        raise Failed(f"{self.logged()}{other.decode(errors='replace')}{cause}: {self.name}")

    def ask(self, request: str) -> str:
        self.send(request)
        return self.receive()

    def skip_if_unknown(self) -> None:
        skip_if_unknown(self.logged(), self.variables)

    def run_on(self, cores: list[int]) -> None:
        for thread in Path(f"/proc/{self.process.pid}/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    def dismiss(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def finish(self) -> None:
        """Returns once the process has ended, and its memory is free."""
        self.dismiss()
        for _ in range(2):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
                return
            kill_group(self.process.pid)


@dataclass
class Bench:
    """What every row needs. Workers outlive a row, since starting one costs more than a row.

    `chosen` names the rows that have yet to finish.
    """

    library: Path
    build_dir: Path
    built: set[str]
    scratch: Path
    chosen: set[str]
    other_library: Path | None = None
    workers: dict[str, Worker] = field(default_factory=dict)

    @property
    def sides(self) -> list[str]:
        return ["bare", "gpushim", "other"] if self.other_library else ["bare", "gpushim"]

    def worker(
        self, key: str, command: Command, preloaded: bool, variables: dict[str, str]
    ) -> Worker:
        if key not in self.workers:
            library = self.other_library if key.endswith("other") else self.library
            self.workers[key] = Worker(command, library if preloaded else None, variables)
        return self.workers[key]

    def server(self, key: str) -> Worker:
        """The worker of server.cu. The key ends in bare, gpushim, other or rmm."""
        program = self.build_dir / ("bench_rmm" if key == "rmm" else "bench")
        return self.worker(key, [program, "serve"], key.endswith(("gpushim", "other")), {})

    def finish_workers(self, prefix: str = "") -> None:
        ending = [self.workers.pop(key) for key in list(self.workers) if key.startswith(prefix)]
        for worker in ending:
            worker.dismiss()
        for worker in ending:
            worker.finish()
            os.close(worker.log)


Row = Callable[[Bench], list[Result]]
