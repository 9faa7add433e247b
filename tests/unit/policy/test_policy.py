"""The policy on recordings of the benchmark's jobs, from an H100.

The replay's clock is simulated, so its figures are the same on every machine.
"""

import lzma
from collections import namedtuple
from pathlib import Path
from statistics import mean

import pytest

from bench.jobs.catalogue import JOBS
from tests.support.build import BUILD, is_sanitized
from tests.support.processes import run

BUS_MS_PER_GIB = 20
WITH_ROOM = 50

Step = namedtuple("Step", "ms waited loaded saved mapped hashed placed host rounds period")


def replay(recording, percent, *options):
    """The excess in GiB, and the second half of the steps."""
    program = BUILD / "tests/unit/policy/replay"
    ended = run("sh", "-c", 'exec "$@" < "$0"', recording, program, str(percent), *options)
    heading, _, *rows = ended.out.splitlines()
    steps = [Step(*map(float, row.split())) for row in rows]
    return float(heading.split()[1]), steps[len(steps) // 2 :]


@pytest.fixture
def recorded(tmp_path):
    def unpack(job):
        (tmp_path / job).write_bytes(
            lzma.decompress(Path(__file__).with_name(f"{job}.xz").read_bytes())
        )
        return tmp_path / job

    return unpack


@pytest.mark.parametrize(
    ("job", "percent", "most"),
    [
        ("finetune", 110, 1.15),
        ("finetune", 150, 1.15),
        ("finetune", 300, 1.12),
        ("uneven", 96, 1.01),
        ("uneven", 115, 1.42),
        ("uneven", 160, 2.5),
        ("vision", 125, 1.35),
        ("vision", 200, 1.1),
        ("diffusion", 200, 1.25),
        ("prefill", 110, 1.05),
        ("prefill", 300, 1.05),
        ("decode", 300, 1.15),
        ("context", 150, 1.45),
        ("experts", 150, 1.6),
    ],
)
def test_a_recorded_job_runs_near_its_floor(recorded, job, percent, most):
    if is_sanitized() and percent not in (115, 125):
        pytest.skip("the figures are the same in every build")
    recording = recorded(job)
    excess, steps = replay(recording, percent)
    with_room = mean(step.ms for step in replay(recording, WITH_ROOM)[1])
    floor = max(with_room, JOBS[job].crossings * excess * BUS_MS_PER_GIB)
    assert 0.95 <= mean(step.ms for step in steps) / floor <= most
    assert steps[-1].host <= 1.5 * excess + 1


@pytest.mark.parametrize("job", ["prefill", "decode"])
def test_weights_are_not_copied_out_again(recorded, job):
    excess, steps = replay(recorded(job), 200)
    assert all(step.saved < 0.1 and step.loaded >= 0.9 * excess for step in steps)


def test_steps_that_take_turns_between_two_layouts_make_one_period(recorded):
    """This job makes its next batch while the last one is alive."""
    recording = recorded("vision")
    calls = recording.read_text().split("step\n")[-2].count("work ")
    assert 1.9 * calls <= replay(recording, 125)[1][-1].period <= 2 * calls


def test_experts_that_are_seldom_read_stay_in_place(recorded):
    excess, steps = replay(recorded("experts"), 150)
    assert all(step.placed >= excess and not step.loaded for step in steps)


@pytest.mark.parametrize("job", ["finetune", "decode"])
def test_pages_that_stay_mapped_leave_only_about_the_excess_in_place(recorded, job):
    excess, steps = replay(recorded(job), 125, "mapped")
    assert excess <= steps[-1].placed <= 1.5 * excess + 0.5
    assert not any(step.hashed for step in steps)
