"""Builds a folder's C program without Meson, and sets up its bare and preloaded runs."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class Error(Exception):
    """The comparison could not be made; the text says why."""


def build(folder: Path, driver: Path | None) -> Path:
    program = ROOT / "build-differential" / folder.name
    newest = max(path.stat().st_mtime for path in folder.glob("*.[ch]"))
    if program.exists() and program.stat().st_mtime > newest:
        return program
    compiler = shutil.which(os.environ.get("CC", "cc")) or shutil.which("gcc")
    if not compiler:
        raise Error("no C compiler was found; set CC")
    found = subprocess.run([ROOT / "scripts/cuda-headers"], stdout=subprocess.PIPE, check=False)
    if found.returncode:
        raise Error("cuda.h was not found")
    headers = Path(os.fsdecode(found.stdout.strip()))
    stub = headers.parent / "lib64/stubs/libcuda.so"
    libcuda = driver / "libcuda.so.1" if driver else stub if stub.exists() else "-l:libcuda.so.1"
    program.parent.mkdir(exist_ok=True)
    command: list[str | Path] = [compiler, "-std=c11", "-O1", "-D_GNU_SOURCE", "-I", ROOT]
    command += ["-isystem", headers, *sorted(folder.glob("*.c")), libcuda, "-o", program]
    command += ["-pthread", "-ldl", "-lm"]
    if subprocess.run(command, check=False).returncode:
        raise Error("the program did not build; without a GPU driver, pass --driver")
    return program


def environment(driver: Path | None, library: Path | None) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}

    def prepend(name: str, value: str) -> None:
        variables[name] = ":".join(filter(None, [value, variables.get(name)]))

    if driver:
        prepend("LD_LIBRARY_PATH", str(driver.resolve()))
    if library:
        prepend("LD_PRELOAD", str(library.resolve()))
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0")
    return variables
