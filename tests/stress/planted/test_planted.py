"""Plants each bug of bugs.py in a copy of the sources, and requires that its test fails.

The copy and its builds are kept in TEST_BUILD, and take one bug at a time.
"""

import filecmp
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.stress.planted.bugs import BUGS
from tests.support.build import BUILD, ROOT
from tests.support.processes import run

SANITIZER = {"plain": "none", "threads": "thread"}
SOURCE = BUILD / "source"


def copy_if_changed(source, target):
    """Untouched files keep their time, so that builds stay incremental."""
    if not (os.path.exists(target) and filecmp.cmp(source, target, shallow=False)):
        shutil.copy(source, target)


@pytest.fixture(scope="module", autouse=True)
def copy_of_sources():
    def unwanted(parent, names):
        outputs = [n for n in names if parent == str(ROOT) and n.startswith(("build", "dist"))]
        return outputs + [n for n in names if n[0] == "." or Path(parent, n) == BUILD]

    shutil.copytree(
        ROOT, SOURCE, ignore=unwanted, copy_function=copy_if_changed, dirs_exist_ok=True
    )


def passes(test):
    build = BUILD / test.build
    if not (build / "build.ninja").exists():
        headers = run(ROOT / "scripts/cuda-headers").out.strip()
        options = [f"-Db_sanitize={SANITIZER[test.build]}", f"-Ddriver_headers={headers}"]
        options += ["-Db_lundef=false", "-Dbuildtype=debug", "-Dtests=enabled"]
        run("meson", "setup", *options, build, SOURCE)
    guests = [f"tests/integration/libchain-{name}.so" for name in "ab"]
    run("ninja", "-C", build, "libgpushim.so", *guests, test.program)
    if not test.through_pytest:
        return run(build / test.program, *test.arguments, status=None).status == 0
    command = [sys.executable, "-m", "pytest", "-qx", "-n6", *test.arguments]
    ended = run(*command, status=None, cwd=SOURCE, env=os.environ | {"TEST_BUILD": build})
    assert ended.status == 0 or "\nFAILED " in ended.out, "pytest ran no test"
    return ended.status == 0


passes_unharmed = cache(passes)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_caught(bug):
    file = SOURCE / bug.file
    right = file.read_text()
    assert right.count(bug.right) == 1, "the code has moved: update bugs.py"
    assert passes_unharmed(bug.test), "the test fails with no bug planted"
    file.write_text(right.replace(bug.right, bug.wrong))
    try:
        assert not passes(bug.test), "the bug survived"
    finally:
        file.write_text(right)
