"""Runs a job of model_programs.py bare, and then under --fit on a card that is too small for it."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.gpu.processes import Failed, execute, python_program


class Model(NamedTuple):
    """`load` is the peak of its tensors, as a percentage of the limit."""

    load: int
    ranks: int
    needs: tuple[str, ...] = ()


MODELS = {
    "flux": Model(150, 1, ("diffusers",)),
    "generate": Model(150, 1, ("accelerate",)),
    "ddp": Model(125, 2),
    "fsdp": Model(125, 2),
}


def figure(name: str, output: str) -> float:
    return float(re.findall(rf"^{name} (\S+)$", output, re.MULTILINE)[0])


def results(output: str) -> list[str]:
    return re.findall(r"^result (.*)$", output, re.MULTILINE)


def run_ranks(job: str, folder: str, library: Path | None, variables: dict[str, str]) -> list[str]:
    model = MODELS[job]
    needs = ["torch", "transformers", *model.needs]
    command = [*python_program("tests.gpu.model_programs", needs), job, folder]
    commands = [[*command, str(rank)] for rank in range(model.ranks)]
    with ThreadPoolExecutor(model.ranks) as workers:
        runs = [
            workers.submit(execute, words, library, variables)
            for words in (commands if model.ranks > 1 else [command])
        ]
    failures = [str(run.exception()) for run in runs if isinstance(run.exception(), Failed)]
    if failures:
        raise Failed(
            "\n".join("\n".join(text.splitlines()[-20 // len(failures) :]) for text in failures)
        )
    return [run.result() for run in runs]


def compare_model_with_bare(job: str, library: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bare = run_ranks(job, folder, None, {"RUN": "bare"})
        limit = int(max(figure("peak", output) for output in bare)) * 100 // MODELS[job].load
        variables = {"RUN": "fit", "GPUSHIM_MODE": "fit", "GPUSHIM_LIMIT": str(limit)}
        ours = run_ranks(job, folder, library, variables)
    for expected, output in zip(bare, ours):
        print(
            f"{job}: {figure('seconds', expected)} s bare, {figure('seconds', output)} s under a "
            f"limit of {limit >> 20} MiB, with {int(figure('moved', output)) >> 20} MiB moved"
        )
        if len(set(results(expected))) < 2 or "nan" in " ".join(results(expected)):
            raise Failed(f"{expected}the bare results are constant or not numbers")
        for step, (wanted, got) in enumerate(zip(results(expected), results(output), strict=True)):
            if wanted != got:
                raise Failed(f"result {step} is\n{got}\nand bare it is\n{wanted}")
        if not figure("moved", output):
            raise Failed(f"{output}no page moved")
