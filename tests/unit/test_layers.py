"""The direction of includes: a file includes only its own layer and those below it."""

import os
import re

from tests.support.build import ROOT

LAYERS = [
    "shim/hooks",
    "shim",
    "shim/rescue",
    "shim/explain",
    "shim/observe",
    "shim/frameworks",
    "shim/cuda",
    "shim/neighbours",
    "shim/driver",
    "shim/options",
    "shim/base",
    "pool",
]
POOL_FOLDERS = {
    "front": ["paging", "arena", "cache", "pages", "core", "base"],
    "paging": ["pages", "core", "base"],
    "arena": ["pages", "core", "base"],
    "cache": ["core", "base"],
    "pages": ["core", "base"],
    "core": ["base"],
    "base": [],
    "": [],
}
PUBLIC_HEADER = "include/gpushim.h"
CUDA_HEADER = re.compile(r"(.*/)?(cuda|nv|cublas|cupti|driver_types|vector_types)\w*\.h")


def layer(name):
    """A folder of shim/ that LAYERS lacks is an error."""
    parts = name.split("/")
    return LAYERS.index("/".join(parts[: 2 if parts[0] == "shim" and len(parts) > 2 else 1]))


def includes(folder):
    """Pairs of a file and a header. Those of the project are named from its root."""
    pairs = []
    for path in sorted((ROOT / folder).rglob("*.[ch]")):
        for name in re.findall(r'(?m)^\s*#\s*include\s*["<](.+?)[">]', path.read_text()):
            beside = path.parent / name
            header = os.path.relpath(beside, ROOT) if beside.is_file() else os.path.normpath(name)
            pairs.append((str(path.relative_to(ROOT)), header))
    assert pairs
    return pairs


def own_includes(folder):
    return [pair for pair in includes(folder) if (ROOT / pair[1]).is_file()]


def expect_none(pairs):
    assert not pairs, "\n".join(f"{file} includes {header}" for file, header in pairs)


def test_no_layer_includes_one_above_it():
    pairs = [pair for pair in own_includes("shim") if pair[1] != PUBLIC_HEADER]
    expect_none([(file, header) for file, header in pairs if layer(header) < layer(file)])


def test_only_the_frameworks_know_pytorch():
    """Comments may name it, and so may the words for the user."""
    pairs = [pair for pair in own_includes("shim") if pair[1].startswith("shim/frameworks/torch/")]
    expect_none([pair for pair in pairs if not pair[0].startswith("shim/frameworks/torch/")])
    for path in [*(ROOT / "shim/rescue").glob("*.[ch]"), *(ROOT / "shim/hooks").glob("*.[ch]")]:
        code = re.sub(r'(?s)/\*.*?\*/|"(?:\\.|[^"\\])*"', "", path.read_text())
        assert not re.findall(r"(?i)\w*(?:torch|c10)\w*", code), path


def test_the_shim_knows_the_pool_by_its_top_headers():
    pairs = [pair for pair in includes("shim") if pair[1].startswith("pool/")]
    expect_none([pair for pair in pairs if pair[1].count("/") > 1])


def pool_folder(name):
    """The headers at the top have none."""
    return name.split("/")[1] if name.count("/") > 1 else ""


def test_each_folder_of_the_pool_includes_only_those_that_it_builds_on():
    def is_allowed(file, header):
        return pool_folder(header) in ("", pool_folder(file), *POOL_FOLDERS[pool_folder(file)])

    expect_none([pair for pair in own_includes("pool") if not is_allowed(*pair)])


def test_the_stores_know_nothing_of_fit():
    for path in [*(ROOT / "pool/cache").iterdir(), *(ROOT / "pool/arena").iterdir()]:
        assert not re.findall(r"settings(?:\.|->)(?:fits|unmaps)|pager", path.read_text()), path


def test_the_pool_includes_nothing_else_of_the_project():
    expect_none([pair for pair in own_includes("pool") if not pair[1].startswith("pool/")])


def test_the_pool_includes_no_cuda_header():
    expect_none([pair for pair in includes("pool") if CUDA_HEADER.fullmatch(pair[1])])
