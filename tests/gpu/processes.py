"""Starts programs bare or preloaded, in a clean environment and under a deadline."""

import contextlib
import ctypes
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.gpu.binaries import ROOT, toolkit_folder

DEADLINE_S = 45
SKIP_STATUS = 77
TORCH_ALLOCATORS: dict[str, dict[str, str]] = {
    "default": {},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    "expandable_segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "uncached": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
}
PYTHON_VARIABLES = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}

Command = Sequence[str | Path]


class Failed(Exception):
    """The program failed; the text says how."""


class Skipped(Exception):
    """The machine or the library lacks what the program needs."""


def card_name() -> str | None:
    """None without a GPU. The driver stays loaded, which shortens the start of every program."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    return name.value.decode(errors="replace")


def checked_library(path: Path) -> Path:
    """The loader only warns of a library that it cannot preload, and the run would be bare."""
    library = path.resolve()
    if not library.is_file():
        sys.exit(f"there is no file '{library}'")
    if "libgpushim" not in library.name:
        sys.exit(f"the name of '{library}' must hold 'libgpushim'")
    if re.search(r"[\s:]", str(library)):
        sys.exit(f"LD_PRELOAD cannot name '{library}', which holds a space or a colon")
    return library


def python_program(module: str, needs: Sequence[str]) -> list[str]:
    for package in needs:
        if importlib.util.find_spec(package) is None:
            raise Skipped(f"{package} is not installed")
    return [sys.executable, "-m", module]


def environment_for(
    command: Command, library: Path | None, variables: dict[str, str]
) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != "LD_PRELOAD" and not name.startswith(("GPUSHIM_", "PYTORCH_"))
    }
    if command[0] == sys.executable:
        # Frameworks bring their own CUDA libraries, which the toolkit's must not displace.
        environment |= PYTHON_VARIABLES
        search, folder = "PYTHONPATH", ROOT
    else:
        search, folder = "LD_LIBRARY_PATH", toolkit_folder("lib64")
    environment[search] = ":".join(filter(None, [environment.get(search), str(folder)]))
    if library:
        environment["LD_PRELOAD"] = str(library)
    return environment | variables


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def skip_if_unknown(output: str, variables: dict[str, str]) -> None:
    for name in variables:
        if f"{name} is not an option" in output:
            raise Skipped(f"the library does not know {name}")


def execute(
    command: Command,
    library: Path | None,
    variables: dict[str, str],
    status: int = 0,
    deadline: float = DEADLINE_S,
) -> str:
    """Run a command that must end with this status, and return all that it printed."""
    environment = environment_for(command, library, variables)
    # A file, since a pipe would keep us waiting for any child that outlives the command.
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        process = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            ending = f"exit status {process.wait(deadline)}"
        except subprocess.TimeoutExpired:
            ending = f"no exit within {deadline} s"
        finally:
            if process.returncode != status:
                kill_group(process.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
        log.seek(0)
        output = log.read()
    skip_if_unknown(output, variables)
    if process.returncode == SKIP_STATUS:
        raise Skipped(output.strip())
    if process.returncode != status:
        words = [f"{name}={value}" for name, value in variables.items()] + list(map(str, command))
        raise Failed(f"{output}{ending}: {' '.join(words)}")
    return output
