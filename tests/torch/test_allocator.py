"""PyTorch's released libc10 and libc10_cuda on the simulated driver: `scripts/test torch`."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.build import DRIVER_FOLDER, LIBRARY, ROOT
from tests.support.processes import run

HERE = Path(__file__).parent
FETCHED = ROOT / ".tools/torch"
RELEASES = runpy.run_path(str(ROOT / "scripts/torch-libraries"))["RELEASES"]
COMPILE = ("c++", "-std=c++20", "-shared", "-fPIC", f"-isystem{FETCHED}/cuda/nvidia/cu13/include")
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
OUT_OF_MEMORY = "OutOfMemoryError\n"

both_allocators = pytest.mark.parametrize("kind", [{}, EXPANDABLE], ids=["default", "expandable"])


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cudart")
    name = "libcudart.so.13"
    (folder / "versions").write_text(f"{name} {{ global: cuda*; nvml*; }};")
    linking = f"-Wl,-soname,{name},--version-script,{folder}/versions"
    run(
        *COMPILE, HERE / "runtime.cpp", linking, DRIVER_FOLDER / "libcuda.so.1", "-o", folder / name
    )
    (folder / "libnvidia-ml.so.1").symlink_to(name)
    return folder


@pytest.fixture(scope="module", params=RELEASES)
def scene(request, runtime, tmp_path_factory):
    torch = FETCHED / request.param / "torch"
    assert torch.is_dir(), "`scripts/test torch` fetches PyTorch's libraries"
    allocator = tmp_path_factory.mktemp("allocator") / "allocator.so"
    flags = f"-isystem{torch}/include", f"-L{torch}/lib", "-lc10", "-lc10_cuda"
    run(*COMPILE, HERE / "allocator.cpp", *flags, "-o", allocator)

    def play(name, bare=False, **variables):
        variables["LD_LIBRARY_PATH"] = f"{runtime}:{torch}/lib:{DRIVER_FOLDER}"
        variables["LD_PRELOAD"] = "" if bare else str(LIBRARY)
        environment = os.environ | {"SIM_MEMORY": "8G"} | variables
        return run(sys.executable, HERE / "scenes.py", allocator, name, env=environment)

    return play


@both_allocators
@pytest.mark.parametrize("mode", ["pool", "off"])
def test_a_job_with_room_and_its_profiler_see_no_change(scene, kind, mode):
    ended = scene("churn", GPUSHIM_MODE=mode, **kind)
    assert (ended.out, ended.err) == ("", "")


@both_allocators
def test_the_sum_of_the_tensors_agrees(scene, kind):
    before, after = scene("sums", GPUSHIM_LOG="info", **kind).err.split("now a false sum")
    assert "do not add up" not in before
    assert "do not add up" in after


def test_a_survivor_that_pins_a_segment_is_cured_with_no_option(scene):
    assert scene("survivor", bare=True).out == OUT_OF_MEMORY
    assert scene("survivor", GPUSHIM_SPILL="0").out == OUT_OF_MEMORY
    ended = scene("survivor")
    assert ended.out == ""
    assert ended.err.count("rescued PyTorch from fragmentation") == 1
    assert "out of memory" not in ended.err


@both_allocators
def test_tensors_that_do_not_fit_still_fail(scene, kind):
    ended = scene("too_much", **kind)
    assert ended.out == ""
    assert ended.err.count("out of memory on device 0") == 1


@both_allocators
def test_tensors_spill_when_asked_to(scene, kind):
    assert scene("ten_gib", **kind).out == OUT_OF_MEMORY
    assert scene("ten_gib", GPUSHIM_SPILL="4G", **kind).out == ""


def test_a_probe_for_fabric_handles_on_a_full_card_does_no_lasting_harm(scene):
    assert scene("first_page_on_a_full_card", GPUSHIM_SPILL="1G", **EXPANDABLE).out == ""
