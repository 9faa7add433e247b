"""Installs gpushim in three ways outside the checkout, and uses each on the simulated driver.

They are meson install, the wheel of scripts/wheel, and pip from a git URL. They need PyPI.
"""

import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.build import BUILD, DRIVER_FOLDER, ROOT, option
from tests.support.processes import run

CC = os.environ.get("CC", "cc").split()
pytestmark = pytest.mark.timeout(900)


def pip_install(prefix, *arguments):
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run("env", "-u", "PYTHONPATH", *pip, "install", "--no-compile", *arguments)


def install_wheel(work):
    file = run(ROOT / "scripts/wheel", work / "dist").out.strip()
    assert re.search("-py3-none-.*manylinux_2_17_", file)
    pip_install(work / "wheel", file)


def install_git(work):
    """The repository is a snapshot of the working tree, so that today's code is tested."""
    git = ["git", "--git-dir", work / "repository", "--work-tree", ROOT]
    git += ["-c", "user.name=test", "-c", "user.email="]
    run("git", "init", "--quiet", "--bare", work / "repository")
    run(*git, "add", "--all")
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "Snapshot")
    unoptimised = "--config-settings=setup-args=-Doptimization=0"
    pip_install(work / "git", unoptimised, f"git+file://{work}/repository")


def install_meson(work):
    """Staged and then moved, which shows that an installation does not depend on its prefix."""
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", work / "stage")
    (work / f"stage{option('prefix')}").rename(work / "meson")

    # Every installation is used on this driver and this job.
    (work / "driver").mkdir()
    driver = shutil.copy(DRIVER_FOLDER / "libcuda.so.1", work / "driver")
    headers = run(ROOT / "scripts/cuda-headers").out.strip()
    run(*CC, "-I", headers, ROOT / "tests/package/job.c", driver, "-o", work / "job")


@dataclass(frozen=True)
class Installation:
    prefix: Path
    variables: dict

    def expect(self, status, pattern, *command):
        ended = run(*command, status=status, cwd=self.prefix.parent, env=self.variables)
        assert re.search(pattern, ended.out + ended.err, re.DOTALL)
        return ended.out


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    work = tmp_path_factory.mktemp("package").resolve()
    ways = {"wheel": install_wheel, "git": install_git, "meson": install_meson}
    with ThreadPoolExecutor(len(ways)) as threads:
        attempts = {way: threads.submit(install, work) for way, install in ways.items()}

    def installation(way):
        attempts["meson"].result()
        attempts[way].result()
        # Meson brings no Python packages, so it borrows this Python, which has no gpushim.
        python = [str(Path(sys.executable).parent)] if way == "meson" else []
        path = ":".join([f"{work}/{way}/bin", *python, "/usr/bin", "/bin"])
        own = {"LD_LIBRARY_PATH": work / "driver", "GPUSHIM_DIR": work / "records"}
        return Installation(work / way, {"PATH": path, **own})

    return installation


@pytest.fixture(params=["wheel", "git", "meson"])
def each(installed, request):
    return installed(request.param)


def test_path(each):
    library = Path(each.expect(0, "libgpushim.so\n", "gpushim", "path").strip())
    assert library.is_file() and each.prefix in library.parent.parents


def test_man_page(each):
    assert (each.prefix / "share/man/man1/gpushim.1").is_file()


def test_run_and_report(each, tmp_path):
    trace, page = tmp_path / "trace.json", tmp_path / "page.html"
    each.expect(0, r"result 0.*peak 64\.0 MiB", "gpushim", "run", "--trace", trace, "--", "./job")
    each.expect(0, "wrote", "gpushim", "report", trace, "-o", page)
    assert b"<html" in page.read_bytes().lower()


def test_run_with_a_limit(each):
    each.expect(1, "result 2.*1 failure", "gpushim", "run", "--limit", "32M", "--", "./job")


def test_run_without_cuda(each):
    each.expect(7, "no CUDA call", "gpushim", "run", "--", "sh", "-c", "exit 7")


def test_doctor(each):
    each.expect(0, "ok +hooks.*No problems", "gpushim", "doctor")


def test_doctor_without_a_gpu(each):
    each.expect(1, "no GPU", "env", "CUDA_VISIBLE_DEVICES=", "gpushim", "doctor")


def test_header_and_pkg_config(installed, tmp_path):
    prefix = installed("meson").prefix
    query = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", "gpushim"]
    flags = run("env", f"PKG_CONFIG_PATH={prefix}/{option('libdir')}/pkgconfig", *query).out.split()
    (tmp_path / "user.c").write_text("#include <gpushim.h>\nint main(void) { return 0; }\n")
    run(*CC, "user.c", *flags, "-o", "user", cwd=tmp_path)
    run(tmp_path / "user")


def test_preload_by_name(installed):
    meson = installed("meson")
    folders = f"LD_LIBRARY_PATH={meson.prefix}/{option('libdir')}:{meson.prefix.parent}/driver"
    settings = ["LD_PRELOAD=libgpushim.so", folders, "GPUSHIM_LIMIT=32M"]
    meson.expect(1, "result 2", "env", *settings, "./job")
