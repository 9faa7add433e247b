import json
import subprocess
import sys

import pytest
from gpushim import report
from traces import SAMPLE, Writer


def test_the_module_writes_the_default_page(tmp_path):
    command = [sys.executable, "-m", "gpushim.report", SAMPLE]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("", "gpushim report: wrote gpushim-report.html\n")
    assert "Rank 0" in (tmp_path / "gpushim-report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n", "not a gpushim trace"),
        (b'[{"name":"matmul","ph":"X","ts":0}]', "not a gpushim trace"),
        (SAMPLE.with_name("stats-v1.json").read_bytes(), "holds statistics"),
        (SAMPLE.read_bytes()[:150], "first event is damaged"),
        (SAMPLE.read_bytes().replace(b'"version":1', b'"version":2'), "version 2"),
        (SAMPLE.read_bytes() * 2, "several traces"),
        (json.dumps(json.loads(SAMPLE.read_bytes()) * 2).encode(), "several traces"),
    ],
    ids=["missing", "empty", "picture", "foreign", "statistics", "cut", "newer", "cat", "merged"],
)
def test_another_kind_of_file_is_refused_by_name(tmp_path, capsys, content, cause):
    path, page = tmp_path / "other", tmp_path / "page.html"
    if content is not None:
        path.write_bytes(content)
    assert report.main([str(SAMPLE), str(path), "-o", str(page)]) == 2
    message = capsys.readouterr().err
    assert str(path) in message and cause in message
    assert not page.exists()


def test_a_trace_is_not_replaced_by_the_page(tmp_path):
    path = Writer().save(tmp_path / "t.json")
    before = path.read_bytes()
    assert report.main([str(SAMPLE), "-o", str(path)]) == 2
    assert path.read_bytes() == before


def test_a_page_that_cannot_be_written_is_named(tmp_path, capsys):
    assert report.main([str(SAMPLE), "-o", str(tmp_path / "missing" / "page.html")]) == 1
    assert "missing/page.html: No such file" in capsys.readouterr().err


def test_a_missing_library_is_named_with_the_cure(tmp_path):
    command = [sys.executable, "-S", "-m", "gpushim.report", SAMPLE]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "pip install ijson numpy plotly" in result.stderr


def test_a_capped_trace_says_so(tmp_path, capsys):
    path, page = Writer(cap=2**20).save(tmp_path / "t.json", "cap"), tmp_path / "page.html"
    assert report.main([str(path), "-o", str(page)]) == 0
    assert "cap of 1.0 MiB" in capsys.readouterr().err
    assert "cap of 1.0 MiB" in page.read_text(encoding="utf-8")


def test_long_work_shows_progress(monkeypatch, capsys):
    seconds = iter(range(0, 100, 2))
    monkeypatch.setattr(report.time, "monotonic", lambda: next(seconds))
    report.Progress([SAMPLE])(SAMPLE.stat().st_size // 2)
    assert "reading, 50%" in capsys.readouterr().err
