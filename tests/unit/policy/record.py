"""Records jobs of scripts/bench for replay.c. From the project's root, on a GPU with room:

PYTORCH_NVML_BASED_CUDA_CHECK=1 gpushim run --fit --log debug -- \\
    python3 -m tests.unit.policy.record FOLDER JOB...
"""

import lzma
import multiprocessing
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

from bench.jobs.catalogue import JOBS
from bench.jobs.programs import PROGRAMS, torch
from bench.jobs.worker import import_libraries

STEPS = 8
LINES = ("work", "more", "took", "wait", "step", "constant", "tensor", "end-tensor", "map", "unmap")


def run(name, log):
    """gpushim's log goes to stderr too, so the lines of both keep their order."""
    os.dup2(log.fileno(), sys.stderr.fileno())
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    job = JOBS[name]
    model = PROGRAMS[job.program].build(job.shape)
    is_trained = job.program in ("finetune", "uneven", "vision")
    for part in getattr(model, "components", {"model": model}).values():
        for weight in part.parameters() if hasattr(part, "parameters") and not is_trained else ():
            os.write(log.fileno(), f"constant {weight.data_ptr()} {weight.nbytes}\n".encode())
    for _ in islice(PROGRAMS[job.program].steps(model, job.shape), STEPS):
        os.write(log.fileno(), b"step\n")


def record(name, folder):
    with tempfile.TemporaryFile("a+") as log:
        process = multiprocessing.get_context("fork").Process(target=run, args=(name, log))
        process.start()
        process.join()
        log.seek(0)
        lines = [line.removeprefix("gpushim: ") for line in log]
    if process.exitcode:
        sys.exit("".join(lines[-20:]))
    text = "".join(line for line in lines if line.strip().partition(" ")[0] in LINES)
    (folder / f"{name}.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    import_libraries()
    for each in sys.argv[2:]:
        record(each, Path(sys.argv[1]))
