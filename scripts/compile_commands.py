"""Copies a compilation database with one entry a file, so that each is linted once.

Usage: compile_commands.py FROM TO
"""

import json
import sys
from pathlib import Path


def commands(source: Path, target: Path) -> None:
    entries = json.loads((source / "compile_commands.json").read_text())
    first = {entry["file"]: entry for entry in reversed(entries)}
    target.mkdir(parents=True, exist_ok=True)
    (target / "compile_commands.json").write_text(json.dumps(list(first.values())))


if __name__ == "__main__":
    commands(*map(Path, sys.argv[1:]))
