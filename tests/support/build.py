"""The Meson build under test. TEST_BUILD names its folder."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD", ROOT / "build-test/plain")).resolve()
LIBRARY = BUILD / "libgpushim.so"
DRIVER_FOLDER = BUILD / "tests/support/sim"


@cache
def introspect(subject):
    path = BUILD / f"meson-info/intro-{subject}.json"
    if not path.exists():
        pytest.fail(f"{BUILD} holds no build; `scripts/test plain` makes one", pytrace=False)
    return json.loads(path.read_text())


def option(name):
    return next(row["value"] for row in introspect("buildoptions") if row["name"] == name)


def is_sanitized():
    return option("b_sanitize") not in ("none", ["none"], [])


def compiler():
    return introspect("compilers")["host"]["c"]["exelist"]


@cache
def programs():
    """The sources of each executable."""
    return {
        Path(target["filename"][0]): [
            Path(source).resolve()
            for group in target["target_sources"]
            for source in group.get("sources", ())
        ]
        for target in introspect("targets")
        if target["type"] == "executable"
    }


def cuda_headers():
    """The folder of the cuda.h that the library was compiled against."""
    (library,) = (
        row for row in introspect("targets") if Path(row["filename"][0]).name == LIBRARY.name
    )
    words = library["target_sources"][0]["parameters"]
    return words[words.index("-isystem") + 1]
