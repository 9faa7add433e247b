"""Each parser under libFuzzer. The corpora and failing inputs stay in the build's folder."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.build import BUILD, ROOT
from tests.support.processes import run

HERE = Path(__file__).parent


@pytest.fixture
def fuzz(pytestconfig):
    def run_fuzzer(target, *command, sample=None):
        corpus = BUILD / "corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        if sample:
            shutil.copy(sample, corpus)
        # Inputs may be longer than any limit on them but a trace's, which has its own test.
        limits = ["-max_len=8192", "-len_control=20", "-timeout=30"]
        limits += [f"-max_total_time={60 if pytestconfig.option.long else 1}"]
        seeds = HERE.glob(f"seeds/{target}")
        run(*command, *limits, f"-artifact_prefix={BUILD}/{target}-", corpus, *seeds)

    return run_fuzzer


@pytest.mark.parametrize("target", sorted(path.stem for path in HERE.glob("*.c")))
def test_parser(fuzz, target):
    fuzz(target, BUILD / "tests/stress/fuzz" / target)


def test_trace_reader(fuzz):
    sample = ROOT / "tests/unit/observe/samples/trace-v1.json"
    fuzz("trace", sys.executable, HERE / "trace_reader.py", sample=sample)
