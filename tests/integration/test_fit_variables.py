"""Fit mode sets the frameworks' variables before main, unless the user chose otherwise."""

import subprocess

import pytest

from tests.support import build

TORCH = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True "}
NO_GRAPHS = "--xla_gpu_enable_command_buffer="
JAX = {
    "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": NO_GRAPHS,
}

pytestmark = pytest.mark.skipif(build.is_sanitized(), reason="env has no sanitizer runtime")


def seen_by_a_program(variables):
    environment = {"LD_PRELOAD": str(build.LIBRARY), **variables}
    output = subprocess.check_output(["/usr/bin/env"], env=environment, text=True)
    pairs = (line.split("=", 1) for line in output.splitlines())
    return {name: value for name, value in pairs if name.startswith(("PYTORCH_", "XLA_"))}


@pytest.mark.parametrize(
    ("chosen", "added"),
    [
        ({}, TORCH | JAX),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False"}, JAX),
        ({"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64"}, JAX),
        ({"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, TORCH | JAX),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, TORCH | JAX),
        ({"XLA_FLAGS": f"--xla_dump_to=x {NO_GRAPHS}FUSION"}, TORCH | JAX),
        ({"XLA_FLAGS": "/etc/flags"}, TORCH | JAX),
    ],
)
def test_fit_adds_only_what_the_user_left_open(chosen, added):
    assert seen_by_a_program({"GPUSHIM_MODE": "fit", **chosen}) == added | chosen


def test_the_users_xla_flags_are_added_to():
    seen = seen_by_a_program({"GPUSHIM_MODE": "fit", "XLA_FLAGS": "--xla_dump_to=x"})
    assert seen["XLA_FLAGS"] == f"--xla_dump_to=x {NO_GRAPHS}"


def test_what_a_parent_was_given_does_not_hide_what_its_launcher_sets():
    chosen = {"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}
    inherited = seen_by_a_program({"GPUSHIM_MODE": "fit"})
    assert seen_by_a_program({"GPUSHIM_MODE": "fit", **inherited, **chosen}) == JAX | chosen


def test_a_larger_card_implies_fit():
    assert seen_by_a_program({"GPUSHIM_CARD": "96G"}) == TORCH | JAX
    assert seen_by_a_program({"GPUSHIM_CARD": "96G", "GPUSHIM_MODE": "off"}) == {}


@pytest.mark.parametrize("mode", [None, "", "pool", "rescue", "off"])
def test_other_modes_set_nothing(mode):
    assert seen_by_a_program({} if mode is None else {"GPUSHIM_MODE": mode}) == {}
