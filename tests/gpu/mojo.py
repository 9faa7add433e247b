"""The Mojo job, which needs `mojo` on PATH: `pip install max-core`."""

import shutil
import tempfile
from pathlib import Path

from tests.gpu.binaries import HERE, find_tool
from tests.gpu.processes import Command, Failed, Skipped, execute

JOB = HERE / "dropped_buffers.mojo"
REFUSED_STATUS = 3
SYMPTOM = "Out of memory just after dropping buffers that kernels still use"  # in docs/recipes.md


def dropped_buffers(built: bool, library: Path | None) -> None:
    mojo = shutil.which("mojo")
    if mojo is None:
        raise Skipped("Mojo is not installed; it comes with max-core from PyPI")
    ptxas = find_tool("ptxas")
    variables = {"MODULAR_NVPTX_COMPILER_PATH": ptxas} if ptxas else {}
    with tempfile.TemporaryDirectory() as folder:
        command: Command = [mojo, "run", JOB]
        if built:
            command = [Path(folder) / "job"]
            execute([mojo, "build", JOB, "-o", *command], None, variables)
        bare = execute(command, None, variables, REFUSED_STATUS)
        if "OUT_OF_MEMORY" not in bare:
            raise Failed(f"{bare}bare, the job failed for another reason than memory")
        output = execute(command, library, variables)
    if "rescued MAX's buffer of 8.0 GiB" not in output:
        raise Failed(f"{output}the rescue was not reported")
    if "out of memory" in output.partition("filled the card")[2]:
        raise Failed(f"{output}an attempt that was cured was reported as a failure")
