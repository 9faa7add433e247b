"""The policy on the recorded uses of jobs on an H100."""

import lzma
import re
from pathlib import Path

import pytest

from tests.support.build import BUILD
from tests.support.processes import run

TENSOR_BEGINS = 64


def recorded(job):
    return lzma.decompress((Path(__file__).parent / f"{job}.uses.xz").read_bytes())


def times_the_floor(text, percent, folder, steps=12):
    uses = folder / "uses"
    uses.write_bytes(text)
    replay = BUILD / "tests/unit/policy/replay"
    ended = run("sh", "-c", 'exec "$0" "$1" "$2" < "$3"', replay, str(percent), str(steps), uses)
    return float(re.search(r"([\d.]+) times the floor", ended.out)[1])


@pytest.mark.parametrize(
    ("job", "steps", "percent", "most"),
    [
        ("finetune", 12, 110, 1.25),
        ("finetune", 12, 125, 1.3),
        ("lora", 12, 110, 3.25),
        ("lora", 12, 125, 3.5),
        ("gpt2", 14, 110, 2.4),
        ("resnet", 12, 115, 3.75),
    ],
)
def test_a_recorded_job_loses_no_more_than_it_did(job, steps, percent, most, tmp_path):
    assert 0.9 <= times_the_floor(recorded(job), percent, tmp_path, steps) <= most


# Each token copies the cache of keys and values into the holes that earlier copies left, so its
# pages repeat only every nine tokens. The holes add 0.9 GiB to what does not fit.
@pytest.mark.parametrize(("percent", "most"), [(110, 2.6), (115, 2.2), (140, 2.5)])
def test_weights_stay_on_the_host_beside_a_growing_cache(percent, most, tmp_path):
    assert 0.9 <= times_the_floor(recorded("cache"), percent, tmp_path, steps=48) <= most


# Only its fourth step is too large. That sends the optimiser's state to the host.
@pytest.mark.parametrize("percent", [110, 115, 125])
def test_pages_come_back_after_a_peak(percent, tmp_path):
    assert times_the_floor(recorded("peak"), percent, tmp_path, steps=20) <= 0.07


# Weights that are reread must go out and come in once a step. Those that are streamed need not move.
@pytest.mark.parametrize(("rereads", "least", "most"), [(1, 2, 2.85), (0, 1, 1.1)])
def test_a_loop_over_weights_does_not_thrash(rereads, least, most, tmp_path):
    weights, size = 140, 60 << 20
    small = [size * 2000, size * 2001]  # a product's other operands
    lines = [f"0 {size * (1000 + i)} {size} {TENSOR_BEGINS}\n" for i in range(weights)]
    lines += [f"0 {at} {4 << 20} {TENSOR_BEGINS}\n" for at in small]
    for turn in range(12 * weights):
        lines += [f"{2 * turn + 1} {size * (1000 + turn % weights)} {size} {rereads}\n"]
        lines += [f"{2 * turn + 1 + (not rereads)} {at} {4 << 20} 0\n" for at in small]
    assert least - 0.05 <= times_the_floor("".join(lines).encode(), 115, tmp_path) <= most
