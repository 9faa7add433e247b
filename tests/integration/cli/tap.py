"""Runs the tests beside this file, and reports each in the Test Anything Protocol."""

import sys
import unittest
from pathlib import Path


def flatten(suite):
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


tests = list(flatten(unittest.defaultTestLoader.discover(Path(__file__).parent, "*_test.py")))
print(f"1..{len(tests)}")
for number, test in enumerate(tests, 1):
    result = unittest.TestResult()
    test.run(result)
    skip = "".join(f" # SKIP {reason}" for _, reason in result.skipped)
    print("ok" if result.wasSuccessful() else "not ok", number, test.id() + skip, flush=True)
    for case, trace in result.errors + result.failures:
        print(case, trace, sep="\n", file=sys.stderr)
