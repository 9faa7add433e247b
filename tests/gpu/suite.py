"""The GPU cases: those declared in the .cu files, and those that drive other programs.

A case in a .cu file takes these tags:

  alone            fills the card or measures it, so nothing else runs meanwhile
  beyond           belongs to that group, not to `core`; implies needs_library and logs
  needs_library    tests the library itself, and is skipped bare
  contrast         checks, when run bare, that the driver refuses what the library grants
  logs             may make the library print; other cases that share the card must be silent
  shared           also runs with the shared runtime, as NAME:shared
  per_thread       also runs with per-thread default streams, as NAME:per_thread
  only_per_thread  runs only that way
  NAME=VALUE       sets a variable
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.gpu.advice import follow_all_advice
from tests.gpu.binaries import HERE, SUPPORT, Program, find_tool, toolkit_folder
from tests.gpu.models import MODELS, compare_model_with_bare
from tests.gpu.mojo import dropped_buffers
from tests.gpu.processes import (
    TORCH_ALLOCATORS,
    Command,
    Failed,
    Skipped,
    execute,
    python_program,
)
from tests.gpu.reach import JOBS, compare_with_bare
from tests.gpu.recipes import RECIPES, Recipe
from tests.gpu.servers import take_turns

CUBLAS = HERE / "cublas.cu"
VARIANTS = {"shared", "per_thread"}
TAGS = {"alone", "beyond", "needs_library", "contrast", "logs", "only_per_thread", *VARIANTS}
ALONE_BEYOND = frozenset({"alone", "beyond", "needs_library"})
SMALL_CARD = 4 << 30


@dataclass(frozen=True)
class Setup:
    build_dir: Path
    library: Path | None


@dataclass(frozen=True)
class Case:
    name: str
    program: str | None
    run: Callable[[Setup], None]
    tags: frozenset[str] = frozenset()

    @property
    def group(self) -> str:
        return min(self.tags & {"beyond", "long"}, default="core")


def programs() -> list[Program]:
    sources = tuple(sorted(set(HERE.glob("*.cu")) - {*SUPPORT, CUBLAS}))
    threaded = tuple(source for source in sources if "per_thread" in source.read_text())
    wanted = [
        Program("static", sources),
        Program("shared", sources, link_flags=("-cudart=shared",)),
        Program("per_thread", threaded, ("-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1",)),
    ]
    includes = (toolkit_folder("include"), Path("/usr/include"))
    if not find_tool("nvcc") or any((folder / "cublas_v2.h").exists() for folder in includes):
        wanted.append(Program("cublas", (CUBLAS,), link_flags=("-lcublas",)))
    return wanted


def check_silent(output: str) -> None:
    if re.search(r"^gpushim:", output, re.MULTILINE):
        raise Failed(f"{output}the library printed, with no rescue and no failure")


def run_compiled(program: str, name: str, words: list[str], setup: Setup) -> None:
    variables = dict(word.split("=", 1) for word in words if "=" in word)
    with tempfile.TemporaryDirectory() as folder:
        if "GPUSHIM_WAIT" in variables:
            variables["GPUSHIM_DIR"] = folder
        output = execute([setup.build_dir / program, name], setup.library, variables)
    if not {"alone", "logs"} & set(words):
        check_silent(output)


def compiled_cases() -> list[Case]:
    cases = []
    for source in sorted(HERE.glob("*.cu")):
        for name, text in re.findall(r'CASE\((\w+),\s*"([^"]*)"\)', source.read_text()):
            words = text.replace("beyond", "beyond needs_library logs").split()
            tags = frozenset(word for word in words if "=" not in word)
            if tags - TAGS:
                raise ValueError(f"{source.name}: {name} has unknown tags {sorted(tags - TAGS)}")
            titles = {name: "cublas" if source == CUBLAS else "static"}
            if "only_per_thread" in tags:
                titles = {f"{name}:per_thread": "per_thread"}
            titles |= {f"{name}:{tag}": tag for tag in sorted(tags & VARIANTS)}
            for title, program in titles.items():
                cases.append(
                    Case(title, program, partial(run_compiled, program, name, words), tags)
                )
    return cases


def exits(count: int, setup: Setup) -> None:
    def one_exit(number: int) -> None:
        program = setup.build_dir / ("shared" if number % 3 == 0 else "static")
        variables = {
            "GPUSHIM_FREE": "async" if number % 2 else "sync",
            "GPUSHIM_IDLE": "5ms" if number % 4 < 2 else "2s",
            # Fewer channels make a context much quicker to create.
            "CUDA_DEVICE_MAX_CONNECTIONS": "2",
        }
        check_silent(execute([program, "exiting_program", str(number)], setup.library, variables))

    with ThreadPoolExecutor(12) as workers:
        list(workers.map(one_exit, range(count)))


def output_at_exit(setup: Setup) -> None:
    command: Command = [setup.build_dir / "static", "printing_program"]
    output = execute(command, setup.library, {"GPUSHIM_FREE": "async"})
    if "printed by the device" not in output:
        raise Failed(f"{output}the kernel's printf was lost")


def sanitizer(overrun: str | None, setup: Setup) -> None:
    tool = find_tool("compute-sanitizer")
    if tool is None:
        raise Skipped("compute-sanitizer is not installed")
    program = ["overrunning_program", overrun] if overrun else ["clean_program"]
    command: Command = [tool, "--error-exitcode=9", setup.build_dir / "static", *program]
    try:
        output = execute(command, setup.library, {"GPUSHIM_MODE": "rescue"}, 9 if overrun else 0)
    except Failed as failure:
        output = str(failure)
        if "Device not supported" not in output:
            raise
    if "Device not supported" in output:
        raise Skipped("compute-sanitizer does not support this device")
    wanted = "Invalid __global__ write" if overrun else "ERROR SUMMARY: 0 errors"
    if wanted not in output:
        raise Failed(f"{output}compute-sanitizer did not report '{wanted}'")


def run_torch(program: str, library: Path | None, variables: dict[str, str]) -> str:
    command = python_program("tests.gpu.torch_programs", ["torch"])
    return execute([*command, program], library, variables)


def torch_program(program: str, setup: Setup) -> None:
    run_torch(program, setup.library, {})


def torch_losses(variables: dict[str, str], setup: Setup) -> None:
    def losses(library: Path | None) -> list[str]:
        return re.findall(r"^loss (\S+)$", run_torch("train", library, variables), re.MULTILINE)

    with ThreadPoolExecutor(2) as workers:
        bare, tested = workers.map(losses, [None, setup.library])
    if len(set(bare)) < 2 or bare != tested:
        raise Failed(f"losses bare: {bare}\nlosses under test: {tested}")


def flush(setup: Setup) -> None:
    command = python_program("tests.gpu.flush_program", ["torch", "cupy", "numba"])
    execute(command, setup.library, {"GPUSHIM_FLUSH": "on"})


def advice(setup: Setup) -> None:
    command = [*python_program("tests.gpu.torch_programs", ["torch"]), "outgrow"]
    output = execute(command, setup.library, {}, status=1)
    spills = re.findall(r"or: +gpushim run .*--spill (\S+)", output)
    if not spills:
        raise Failed(f"{output}the failure names no option")
    execute(command, setup.library, {"GPUSHIM_SPILL": spills[-1]})


def cures(_setup: Setup) -> None:
    if not shutil.which("gpushim"):
        raise Skipped("the gpushim command is not on PATH")
    ended = subprocess.run([sys.executable, HERE / "cures.py"], check=False)
    if ended.returncode:
        raise Failed("a diagnosis or its cure failed; see above")


def mojo(built: bool, setup: Setup) -> None:
    dropped_buffers(built, setup.library)


def fit(framework: str, setup: Setup) -> None:
    """The limit stands for a small card, on which the job must fail without the mode."""
    command = [*python_program("tests.gpu.fit_programs", [framework]), framework, str(SMALL_CARD)]
    limit = {"GPUSHIM_LIMIT": str(SMALL_CARD)}
    with ThreadPoolExecutor(1) as beside:
        # JAX's default allocator waits 10 s at each refusal.
        prompt = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
        refusal = beside.submit(execute, command, setup.library, limit | prompt, 1)
        output = execute(command, setup.library, limit | {"GPUSHIM_MODE": "fit"})
    if not re.search(r"^right$.*^moved [1-9]", output, re.MULTILINE | re.DOTALL):
        raise Failed(f"{output}no page moved")
    if not re.search(r"out.?of.?memory|RESOURCE_EXHAUSTED", refusal.result(), re.IGNORECASE):
        raise Failed(f"{refusal.result()}without the mode, it failed for another reason")


def fit_ranks(setup: Setup) -> None:
    """One rank for each card, with tensors that are 125% of its limit."""
    command = python_program("torch.distributed.run", ["torch"])
    command += ["--standalone", "--nproc-per-node=gpu", "-m", "tests.gpu.rank_program"]
    bare = execute(command, None, {})
    losses, peak = re.findall(r"^(losses .*)\npeak (\d+)$", bare, re.MULTILINE)[0]
    variables = {"GPUSHIM_MODE": "fit", "GPUSHIM_LIMIT": str(int(peak) * 4 // 5)}
    output = execute([*command, "moves"], setup.library, variables)
    if losses not in output.splitlines():
        raise Failed(f"{output}bare, it had {losses}")


def fit_model(job: str, setup: Setup) -> None:
    assert setup.library
    compare_model_with_bare(job, setup.library)


def fit_sharing(setup: Setup) -> None:
    run_torch("share", setup.library, {"GPUSHIM_MODE": "fit"})


def reach(job: str, setup: Setup) -> None:
    assert setup.library
    compare_with_bare(job, setup.library)


def faster(setup: Setup) -> None:
    assert setup.library
    follow_all_advice(setup.library)


def three_servers(setup: Setup) -> None:
    assert setup.library
    take_turns(setup.library, 10, SMALL_CARD, random.randrange(1 << 30))


def recipe_case(recipe: Recipe) -> Case:
    def run(setup: Setup) -> None:
        assert setup.library
        recipe.run(setup.library)

    tags = ALONE_BEYOND if recipe.alone else ALONE_BEYOND - {"alone"}
    return Case(f"recipes:{recipe.run.__name__}", None, run, tags)


def all_cases() -> list[Case]:
    """Slow cases come first, so that the quick ones run beside them."""
    return [
        *(
            Case(f"torch_losses:{name}", None, partial(torch_losses, variables))
            for name, variables in TORCH_ALLOCATORS.items()
        ),
        Case("torch_shares_a_tensor", None, partial(torch_program, "share")),
        Case("sanitizer:clean", "static", partial(sanitizer, None)),
        Case("sanitizer:plain_overrun", "static", partial(sanitizer, "plain")),
        Case("sanitizer:ordered_overrun", "static", partial(sanitizer, "ordered")),
        Case("eight_exits", "static", partial(exits, 8)),
        Case("hundred_exits", "static", partial(exits, 100), frozenset({"long"})),
        Case("async_free_keeps_output_at_exit", "static", output_at_exit),
        *compiled_cases(),
        Case(
            "torch_empty_cache_frees_the_card",
            None,
            partial(torch_program, "empty_cache"),
            frozenset({"alone"}),
        ),
        Case(
            "flush_between_frameworks", None, flush, frozenset({"alone", "beyond", "needs_library"})
        ),
        Case("advice_cures_torch", None, advice, frozenset({"alone", "beyond", "needs_library"})),
        *(
            Case(f"fit:{name}", None, partial(fit, name), ALONE_BEYOND - {"alone"})
            for name in ("jax", "cupy")
        ),
        Case("fit:ranks", None, fit_ranks, ALONE_BEYOND - {"alone"}),
        Case("fit:sharing", None, fit_sharing, ALONE_BEYOND - {"alone"}),
        *(
            Case(f"fit:{job}", None, partial(fit_model, job), ALONE_BEYOND - {"alone"})
            for job in MODELS
        ),
        *(
            Case(f"reach:{job}", None, partial(reach, job), ALONE_BEYOND - {"alone"})
            for job in JOBS
        ),
        Case("advice_is_faster", None, faster, ALONE_BEYOND),
        Case("cures", None, cures, ALONE_BEYOND),
        Case("three_servers", None, three_servers, ALONE_BEYOND),
        *map(recipe_case, RECIPES),
        Case("mojo:built", None, partial(mojo, True), ALONE_BEYOND),
        Case("mojo:run", None, partial(mojo, False), ALONE_BEYOND),
    ]
