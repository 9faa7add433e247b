"""A trace gives the same page however it was kept."""

import gzip
import json
import shutil
import subprocess

import pytest
from gpushim import report
from gpushim.page import render_page
from gpushim.trace import read_trace
from traces import SAMPLE, diagnosed, training


def jq(*arguments):
    def run(data):
        if not shutil.which("jq"):
            pytest.skip("jq is not installed")
        return subprocess.check_output(["jq", *arguments], input=data)

    return run


def dumped(wrap=lambda events: events, **options):
    return lambda data: json.dumps(wrap(json.loads(data)), **options).encode()


FORMS = {
    "gzip": gzip.compress,
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "unclosed": lambda data: data.rstrip(b"]\n"),
    "jq": jq("."),
    "jq-lines": jq("-c", ".[]"),
    "dump": dumped(),
    "sorted": dumped(indent=4, sort_keys=True, ensure_ascii=False),
    "wrapped": dumped(lambda events: {"meta": {"a": [1]}, "traceEvents": events, "unit": "ms"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_page_is_the_same(tmp_path, monkeypatch, form):
    monkeypatch.setattr("gpushim.page.get_plotlyjs", lambda: "")
    path = tmp_path / "t.json"
    originals = [sample.read_bytes() for sample in SAMPLE.parent.glob("trace-*.json")]
    uncapped = SAMPLE.read_bytes().replace(b'"cap":1073741824', b'"cap":%d' % (2**64 - 1))
    for data in *originals, uncapped, training(path).read_bytes(), diagnosed(path).read_bytes():
        path.write_bytes(data)
        page = render_page([read_trace(path)])
        assert 'class="chart"' in page and 'class="note"' not in page
        path.write_bytes(FORMS[form](data))
        assert render_page([read_trace(path)]) == page
    assert report.main([str(SAMPLE), "-o", str(path)]) == 2


@pytest.mark.parametrize("form", ["gzip", "sorted", "wrapped"])
def test_a_cut_off_copy_is_read_as_far_as_it_goes(tmp_path, form):
    path = training(tmp_path / "t.json")
    whole = read_trace(path).devices[0].block_changes
    data = FORMS[form](path.read_bytes())
    path.write_bytes(data[: len(data) // 2])
    trace = read_trace(path)
    changes = trace.devices[0].block_changes
    assert len(whole) / 3 < len(changes) < len(whole) and changes == whole[: len(changes)]
    assert (trace.end, trace.damaged_events, trace.broken_after) == (None, 0, None)
