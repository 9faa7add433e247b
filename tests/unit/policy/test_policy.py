"""The policy on the recorded uses of two Llama training jobs, of 12 steps each, on an H100."""

import lzma
import re
from pathlib import Path

import pytest

from tests.support.build import BUILD
from tests.support.processes import run


def times_the_floor(text, percent, folder):
    uses = folder / "uses"
    uses.write_bytes(text)
    replay = BUILD / "tests/unit/policy/replay"
    ended = run("sh", "-c", 'exec "$0" "$1" 12 < "$2"', replay, str(percent), uses)
    return float(re.search(r"([\d.]+) times the floor", ended.out)[1])


@pytest.mark.parametrize(
    ("job", "percent", "most"),
    [("finetune", 113, 1.1), ("finetune", 129, 1.35), ("lora", 116, 2.55), ("lora", 132, 3.3)],
)
def test_a_recorded_job_loses_little_more_than_it_must(job, percent, most, tmp_path):
    text = lzma.decompress((Path(__file__).parent / f"{job}.uses.xz").read_bytes())
    assert 0.9 <= times_the_floor(text, percent, tmp_path) <= most


# Weights that are reread must go out and come in once a step. Those that are streamed need not move.
@pytest.mark.parametrize(("rereads", "least", "most"), [(1, 2, 2.6), (0, 1, 1.05)])
def test_a_loop_over_weights_does_not_thrash(rereads, least, most, tmp_path):
    weights, size = 140, 60 << 20
    lines = [
        f"{5 * turn + 1} {size * (1000 + turn % weights)} {size} {rereads}\n"
        for turn in range(12 * weights)
    ]
    assert least - 0.05 <= times_the_floor("".join(lines).encode(), 115, tmp_path) <= most
