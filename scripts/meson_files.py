"""Reads Meson's output files for scripts/test.

count REPORT        prints the tests that passed, failed and were skipped in a JUnit report
commands FROM TO    copies a compilation database with one entry a file, so each is linted once
"""

import json
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def count(report: Path) -> None:
    outcomes: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            outcomes["failed"] += 1
        elif "skipped" in tags:
            outcomes["skipped"] += 1
        else:
            outcomes["passed"] += 1
    print(outcomes["passed"], outcomes["failed"], outcomes["skipped"])


def commands(source: Path, target: Path) -> None:
    entries = json.loads((source / "compile_commands.json").read_text())
    first = {entry["file"]: entry for entry in reversed(entries)}
    target.mkdir(parents=True, exist_ok=True)
    (target / "compile_commands.json").write_text(json.dumps(list(first.values())))


def main(arguments: list[str]) -> None:
    if len(arguments) == 2 and arguments[0] == "count":
        count(Path(arguments[1]))
    elif len(arguments) == 3 and arguments[0] == "commands":
        commands(Path(arguments[1]), Path(arguments[2]))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
