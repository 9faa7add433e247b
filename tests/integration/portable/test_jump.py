"""Runs jump.c, under QEMU if the build is for another processor."""

import os

import pytest

from tests.support.build import BUILD, introspect, is_sanitized
from tests.support.processes import run

HERE = BUILD / "tests/integration/portable"


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's runtime would have to be preloaded first")
def test_the_dlsym_jump_keeps_the_return_address():
    settings = [
        f"LD_LIBRARY_PATH={BUILD}:{HERE}",
        "LD_PRELOAD=libgpushim.so libjump-a.so libjump-b.so",
        "GPUSHIM_IDLE=never",
    ]
    machines = introspect("machines")
    processor = machines["host"]["cpu_family"]
    if processor == machines["build"]["cpu_family"]:
        run("env", *settings, HERE / "jump")
    else:
        variables = os.environ | {"QEMU_SET_ENV": ",".join(settings)}
        run(f"qemu-{processor}", "-L", f"/usr/{processor}-linux-gnu", HERE / "jump", env=variables)
