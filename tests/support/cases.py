"""Makes a pytest item of each run of a black-box case, as harness/case.h describes them."""

import os
import re
import shlex
import subprocess
import tempfile
import zlib
from collections import defaultdict
from functools import cache

import pytest

from tests.support.build import BUILD, DRIVER_FOLDER, LIBRARY, is_sanitized, option, programs
from tests.support.processes import ProgramTest, run

# In the order of their bits in case.h.
WAYS = {
    "bare": [],
    "pool": [],
    "async": ["GPUSHIM_FREE=async"],
    "rescue": ["GPUSHIM_MODE=rescue"],
    "off": ["GPUSHIM_MODE=off"],
}
UNHOOKED = ("bare", "off")
INHERITED = re.compile(r"PATH|\w+SAN_OPTIONS|FAULT_\w+|TEST_JOINER")
EXIT_SKIPPED = 77
# Under the default GPUSHIM_DRAIN_TIMEOUT, so that a needless wait fails.
DEADLINE_S = 28
INSTRUMENTED_DEADLINE_S = 150
SLOW_DEADLINE_S = 900


@cache
def cases_in(program):
    cases = []
    for field in subprocess.check_output([program, "--list"]).split(b"\0")[:-1]:
        key, _, value = os.fsdecode(field).partition("=")
        if key == "name":
            cases.append(defaultdict(list))
        cases[-1][key].append(value)
    return cases


@cache
def source_at(name):
    return (BUILD / name).resolve()


@cache
def sanitizer_runtime(program):
    """AddressSanitizer's must be the first library that is preloaded."""
    return re.findall(r"/\S*asan[^/ ]*\.so\S*", subprocess.check_output(["ldd", program], text=True))


class CaseFile(pytest.File):
    def collect(self):
        for program in (path for path, sources in programs().items() if self.path in sources):
            for case in cases_in(program):
                if source_at(case["file"][0]) == self.path:
                    yield from self.runs_of(program, case)

    def runs_of(self, program, case):
        for variant in [[setting] for setting in case["each"]] or [[]]:
            for bit, way in self.ways_of(case):
                label = ascii(" ".join([way, *variant]))[1:-1]
                settings = [f"CASE_WAY={1 << bit}", *WAYS[way], *case["env"], *variant]
                name = f"{case['name'][0]}[{label}]"
                plan = {"program": program, "case": case, "way": way, "settings": settings}
                yield Run.from_parent(self, name=name, **plan)

    def ways_of(self, case):
        """A sanitized process is slow to start, so there the cases share the ways out among them."""
        ways = [(bit, way) for bit, way in enumerate(WAYS) if int(case["ways"][0]) >> bit & 1]
        hooked = [(bit, way) for bit, way in ways if way not in UNHOOKED]
        if not hooked or not is_sanitized() or self.samples_nothing():
            return ways
        return [hooked[zlib.crc32(case["name"][0].encode()) % len(hooked)]]

    def samples_nothing(self):
        return self.config.option.long or "thread" in str(option("b_sanitize"))


class Run(ProgramTest):
    def __init__(self, *, program, case, way, settings, **keywords):
        super().__init__(**keywords)
        self.program, self.case, self.way, self.settings = program, case, way, settings
        usual = INSTRUMENTED_DEADLINE_S if is_sanitized() or option("b_coverage") else DEADLINE_S
        self.add_marker(pytest.mark.timeout(SLOW_DEADLINE_S if case["slow"] == ["1"] else usual))

    def environment(self, folder):
        variables = {name: os.environ[name] for name in os.environ if INHERITED.fullmatch(name)}
        variables |= {
            "HOME": folder,
            "XDG_RUNTIME_DIR": folder,
            "LD_LIBRARY_PATH": f"{BUILD}:{DRIVER_FOLDER}:{BUILD}/tests/integration",
            "SIM_MEMORY": "16G",
        }
        variables |= dict(setting.split("=", 1) for setting in self.settings)
        # Libraries are preloaded by name, since the loader would split a path at its spaces.
        names = variables.get("PRELOAD", LIBRARY.name).split()
        names = [name for name in names if name != LIBRARY.name or self.way != "bare"]
        return variables | {"LD_PRELOAD": " ".join(sanitizer_runtime(self.program) + names)}

    def runtest(self):
        command = [str(self.program), *self.case["name"]]
        with tempfile.TemporaryDirectory(prefix="gpushim-case-") as folder:
            variables = self.environment(folder)
            own = (f"{name}={value}" for name, value in variables.items() if name != "PATH")
            self.add_report_section("call", "command", shlex.join(["env", *own, *command]))
            ended = run(*command, status=None, cwd=folder, env=variables)
        if ended.status == EXIT_SKIPPED:
            pytest.skip(ended.out)
        ended.require_status(0)
        ended.require(not ended.out, "it wrote to stdout")
        self.check_log(ended)

    def check_log(self, ended):
        hooked = self.way not in UNHOOKED
        says = self.case["says"] if hooked else []
        may_talk = says or (hooked and self.case["talks"] == ["1"])
        ended.require(may_talk or not ended.err, "it wrote to stderr")
        lines = ended.err.removesuffix("\n").split("\n") if ended.err else []
        ended.require(all("gpushim: " in line for line in lines), "a line is not from gpushim")
        for text in says:
            ended.require(sum(text in line for line in lines) == 1, f"not said once: {text}")
