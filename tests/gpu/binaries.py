"""Builds CUDA programs with nvcc alone, for the GPU tests, the soak and the benchmark.

A step is repeated only when the contents of its inputs or its flags change, so a build folder stays
valid when it is copied to another machine.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SUPPORT = (HERE / "kernels.cu", HERE / "harness.cu")


class BuildError(Exception):
    """nvcc refused a step."""


@dataclass(frozen=True)
class Program:
    """Linked with the harness and the kernels.

    `search_flags` say where this machine keeps a package. A build stays valid without them.
    """

    name: str
    sources: tuple[Path, ...]
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    search_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    output: str
    inputs: tuple[Path, ...]
    flags: tuple[str, ...]
    digest: str


def find_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")


def toolkit_folder(name: str) -> Path:
    return Path(find_tool("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent / name


def architecture_list(text: str) -> list[str]:
    if not re.fullmatch(r"(sm|compute)_\w+(,(sm|compute)_\w+)*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as sm_90,compute_75")
    return text.split(",")


def add_build_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--build-dir", type=Path, default=ROOT / "build-gpu", metavar="DIR", help="(build-gpu)")
    add("--build-only", action="store_true", help="compile, and run nothing")
    add("--arch", type=architecture_list, default="sm_90,compute_75", help="(%(default)s)")


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def compile_step(source: Path, program: Program, architectures: list[str]) -> Step:
    extra = program.compile_flags
    flags = ["-c", "-I.", "-O2", "-std=c++17", "-Xcompiler=-Wall,-Wextra", *extra]
    text = source.read_text()
    if re.search(r"__global__|#include <(thrust|cub|rmm)/", text):
        flags += [f"-gencode=arch={a.replace('sm', 'compute')},code={a}" for a in architectures]
    else:
        # Without device code the host compiler is enough, and several times faster.
        flags += ["-x", "c++"]
    from_library = (ROOT / name for name in re.findall(r'"(shim/[\w/.]+)', text))
    headers = sorted({*HERE.glob("*.h"), *source.parent.glob("*.h"), *from_library})
    digest = digest_of(*flags, text, *(header.read_text() for header in headers))
    variant = f"-{program.name}" if extra or program.search_flags else ""
    output = f"{source.parent.name}-{source.stem}{variant}.o"
    return Step(output, (source.relative_to(ROOT),), (*flags, *program.search_flags), digest)


def compile_steps(program: Program, architectures: list[str]) -> list[Step]:
    return [compile_step(source, program, architectures) for source in (*program.sources, *SUPPORT)]


def link_step(program: Program, objects: list[Step], folder: Path) -> Step:
    common = ("--no-device-link", "-lcuda", "-lpthread", f"-L{toolkit_folder('lib64/stubs')}")
    return Step(
        program.name,
        tuple(folder / step.output for step in objects),
        (*program.search_flags, *program.link_flags, *common),
        digest_of(*program.link_flags, *(step.digest for step in objects)),
    )


def is_fresh(step: Step, folder: Path) -> bool:
    stamp = folder / f"{step.output}.sha256"
    return (folder / step.output).exists() and stamp.exists() and stamp.read_text() == step.digest


def is_built(program: Program, folder: Path, architectures: list[str]) -> bool:
    return is_fresh(link_step(program, compile_steps(program, architectures), folder), folder)


def make(step: Step, folder: Path, nvcc: str) -> None:
    if is_fresh(step, folder):
        return
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / f"{step.output}.sha256"
    stamp.unlink(missing_ok=True)
    command = [nvcc, *map(str, step.inputs), *step.flags, "-o", str(folder / step.output)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    print(done.stdout + done.stderr, end="")
    stamp.write_text(step.digest)


def build(programs: list[Program], folder: Path, architectures: list[str]) -> set[str]:
    """Bring the folder up to date if there is an nvcc, and name the programs that then are."""
    links: dict[Step, list[Step]] = {}
    for program in programs:
        objects = compile_steps(program, architectures)
        links[link_step(program, objects, folder)] = objects
    stale = [link for link in links if not is_fresh(link, folder)]
    if nvcc := find_tool("nvcc"):
        compiles = list(dict.fromkeys(step for link in stale for step in links[link]))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
            for steps in (compiles, stale):
                list(workers.map(lambda step: make(step, folder, nvcc), steps))
    return {link.output for link in links if is_fresh(link, folder)}
