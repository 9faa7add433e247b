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
ASYNC = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
OUT_OF_MEMORY = "refused\n"

both_allocators = pytest.mark.parametrize("kind", [{}, EXPANDABLE], ids=["default", "expandable"])


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cudart")
    for name in "libcudart.so.12", "libcudart.so.13":
        (folder / "versions").write_text(f"{name} {{ global: cuda*; nvml*; }};")
        linking = f"-Wl,-soname,{name},--version-script,{folder}/versions"
        driver = DRIVER_FOLDER / "libcuda.so.1"
        run(*COMPILE, HERE / "runtime.cpp", linking, driver, "-o", folder / name)
    (folder / "libnvidia-ml.so.1").symlink_to(name)
    return folder


# A release stays with one worker, which compiles its allocator once.
@pytest.fixture(
    scope="module",
    params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in RELEASES],
)
def scene(request, runtime, tmp_path_factory):
    torch = FETCHED / request.param / "torch"
    assert torch.is_dir(), "`scripts/test torch` fetches PyTorch's libraries"
    allocator = tmp_path_factory.mktemp("allocator") / "allocator.so"
    flags = f"-isystem{torch}/include", f"-L{torch}/lib", "-lc10", "-lc10_cuda"
    run(*COMPILE, HERE / "allocator.cpp", *flags, "-o", allocator)

    def play(name, bare=False, status=0, **variables):
        variables["LD_LIBRARY_PATH"] = f"{runtime}:{torch}/lib:{DRIVER_FOLDER}"
        variables["LD_PRELOAD"] = "" if bare else str(LIBRARY)
        environment = os.environ | {"SIM_MEMORY": "8G"} | variables
        command = sys.executable, HERE / "scenes.py", allocator, name
        return run(*command, status=status, env=environment, cwd=tmp_path_factory.mktemp("scene"))

    play.release = tuple(map(int, request.param.split(".")))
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


def test_a_survivor_that_pins_a_segment_is_rescued_with_no_option(scene):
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


@pytest.mark.parametrize("settings", ["", *EXPANDABLE.values(), *ASYNC.values()])
@pytest.mark.parametrize("mode", ["pool", "fit"])
def test_a_tensor_larger_than_the_card_runs_with_any_allocator(scene, settings, mode):
    variables = {"GPUSHIM_MODE": mode, "GPUSHIM_SPILL": "4G", "PYTORCH_CUDA_ALLOC_CONF": settings}
    if scene.release >= (2, 16) and "expandable" in settings:  # it checks the size by itself
        variables["GPUSHIM_CARD"] = "2G"
    ended = scene("tensors_larger_than_the_card", SIM_MEMORY="1G", **variables)
    assert ended.out == ""


def test_the_async_backend_can_size_a_workspace_while_tensors_are_on_the_host(scene):
    assert (
        scene("benchmark_beside_the_host", GPUSHIM_MODE="fit", GPUSHIM_SPILL="4G", **ASYNC).out
        == ""
    )


@pytest.mark.parametrize("kind", ["expandable", "denied", "old_kernel", "default"])
def test_tensors_that_outgrow_the_card_are_shared_one_at_a_time(scene, kind):
    variables = {"GPUSHIM_LIMIT": "200M", "SIM_PARAMETERS": "1", "SIM_EAGER": "1", "KIND": kind}
    if kind == "default":
        variables["PYTORCH_CUDA_ALLOC_CONF"] = ""
    ended = scene("share_one_at_a_time", GPUSHIM_MODE="fit", **variables)
    assert ended.out == ""
    assert "failed, because" not in ended.err


def test_every_release_takes_the_setting_of_fit(scene):
    assert scene("expandable", GPUSHIM_MODE="fit").out == "True\n"


def test_a_probe_for_fabric_handles_on_a_full_card_does_no_lasting_harm(scene):
    assert scene("first_page_on_a_full_card", GPUSHIM_SPILL="1G", **EXPANDABLE).out == ""


@both_allocators
def test_tensors_in_cycles_are_collected(scene, kind):
    assert scene("cycles", bare=True, **kind).out == OUT_OF_MEMORY
    ended = scene("cycles", **kind)
    assert ended.out == ""
    assert "out of memory" not in ended.err
    assert ended.err.count("only reference cycles hold") == 1


@both_allocators
def test_cycles_are_collected_if_the_driver_refuses_the_last_free_bytes(scene, kind):
    assert scene("cycles", SIM_MARGIN="2M", **kind).out == ""


@pytest.mark.parametrize("name", ["cycles_on_a_worker", "cycles_beside_a_stuck_flush"])
def test_cycles_are_collected_while_another_thread_waits(scene, name):
    assert scene(name, **EXPANDABLE).out == ""


@both_allocators
def test_a_view_in_a_cycle_makes_no_room(scene, kind):
    assert scene("cycles_that_share_live_tensors", **kind).out == OUT_OF_MEMORY


def test_but_one_with_a_base_that_nothing_else_holds_does(scene):
    assert scene("cycles_of_views", **EXPANDABLE).out == ""


@both_allocators
def test_a_dead_graph_is_taken_to_hold_enough_until_one_did_not(scene, kind):
    assert scene("cycles_that_hold_a_graph", **kind).out == ""
    assert scene("cycles_with_an_empty_graph", **kind).out == "0\n1\n" + OUT_OF_MEMORY


def test_fit_needs_no_retry_which_a_graphs_pool_would_not_get(scene):
    assert scene("count_retries", GPUSHIM_MODE="fit", GPUSHIM_SPILL="4G").out == "0\n"


@pytest.mark.parametrize("name", ["cycles_on_the_host", "steps_on_the_host"])
def test_fit_collects_cycles_but_not_at_each_step(scene, name):
    assert scene(name, GPUSHIM_MODE="fit", GPUSHIM_SPILL="4G", **EXPANDABLE).out == ""


@pytest.mark.parametrize(
    "name",
    ["search", "search_on_a_native_thread", "search_for_a_workspace", "search_beside_cycles"],
)
def test_a_search_chooses_as_it_does_bare(scene, name):
    ended = scene(name)
    assert ended.out == scene(name, bare=True).out
    assert ended.err.count("\n") == (name != "search_for_a_workspace")


def test_a_search_under_a_limit_leaves_room_for_a_library(scene):
    ended = scene("search_leaves_room_for_a_library", SIM_MEMORY="16G", GPUSHIM_LIMIT="8G")
    assert ended.out == f"{7 << 29} 1\n"


def test_a_handled_error_that_ends_the_job_is_explained(scene):
    ended = scene("handler_gives_up", status=3)
    assert "lies stranded" in ended.err and "cure:    gpushim run --fit -- " in ended.err
    scene("handler_gives_up", GPUSHIM_MODE="fit")


def test_an_error_with_no_handler_is_rescued_on_a_native_thread_too(scene):
    assert scene("survivor_on_a_native_thread").out == ""


@both_allocators
@pytest.mark.parametrize("mode", ["pool", "fit"])
@pytest.mark.parametrize("event", ["search", "failure", "rescue", "rescue_on_a_native_thread"])
def test_finalisers_stay_on_the_programs_thread(scene, kind, mode, event):
    assert scene(f"finaliser_beside_a_{event}", GPUSHIM_MODE=mode, **kind).out == ""


def test_settings_made_at_run_time_survive(scene):
    assert scene("settings_made_at_run_time").out == ""


def test_a_handled_error_costs_no_search_for_garbage_and_others_share_one(scene):
    assert scene("errors_beside_many_objects").out == "0\n1\n"


@both_allocators
def test_an_extension_that_keeps_the_gil_gets_the_cache(scene, kind):
    assert scene("extension_beside_a_thread", bare=True, **kind).out == OUT_OF_MEMORY
    assert scene("extension_beside_a_thread", **kind).out == ""


def test_but_not_if_the_programs_own_allocator_could_be_called(scene):
    assert "holds the GIL" in scene("extension_beside_a_foreign_segment", GPUSHIM_LOG="info").err


def test_an_exception_while_the_cache_is_emptied_is_caught(scene):
    assert scene("extension_while_pytorch_throws").out == ""


def test_cycles_are_collected_at_a_limit_too(scene):
    ended = scene("cycles", GPUSHIM_LIMIT="4G", **EXPANDABLE)
    assert ended.out == "" and "only reference cycles hold" in ended.err
