"""Each diagnosis on the simulated driver: the job fails, and the cure is pasted into a shell."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.build import BUILD, DRIVER_FOLDER, is_sanitized

PRELUDE = """\
import atexit, ctypes, gc, os, re, sys, time, types
MIB, GIB = 1 << 20, 1 << 30
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
def take(size):
    address = ctypes.c_uint64()
    if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
        raise MemoryError
    return address
class OutOfMemoryError(Exception): pass
"""
TOO_LARGE = "for _ in range(9): take(GIB)\n"
# As much of PyTorch as gpushim sees: its reports of tensors, its history and its observers.
TORCH = """\
report = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report.argtypes = [ctypes.c_uint64] + [ctypes.c_int64] * 3 + [ctypes.c_uint16]
blocks, observers, history = {}, [], []
def tell(address, size):
    report(address, size, len(blocks) * GIB, len(blocks) * GIB, 1)
class Tensor:
    address, grad_fn = None, object()
    get_device, numel, element_size = lambda _: 0, lambda _: GIB // 4, lambda _: 4
    def __init__(self):
        try:
            self.address = take(GIB)
        except MemoryError:
            for observer in observers: observer(0, GIB, 0, 0)
            raise
        frames = [{"filename": "/x/site-packages/torch/nn.py", "line": 1}]
        frames.append({"filename": __file__, "line": sys._getframe(1).f_lineno})
        block = {"state": "active_allocated", "size": GIB, "frames": frames if history else []}
        blocks[self.address.value] = block
        tell(self.address.value, GIB)
    def __del__(self):
        if self.address and not sys.is_finalizing():
            del blocks[self.address.value]
            tell(self.address.value, -GIB)
            cuda.cuMemFree_v2(self.address)
for name in "torch", "torch._C", "torch.cuda.memory":
    sys.modules[name] = types.SimpleNamespace(
        __version__="2.11.0", Tensor=Tensor, _cuda_attach_out_of_memory_observer=observers.append,
        _record_memory_history=lambda *_, **__: history.append(1),
        _snapshot=lambda: {"segments": [{"device": 0, "blocks": list(blocks.values())}]})
"""
LOSSES = "losses = []\nwhile True:\n    loss = Tensor()\n    losses.append(loss)\n"


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            "PATH": f"{BUILD}/cli:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(DRIVER_FOLDER),
            "SIM_MEMORY": "8G",
            "XDG_RUNTIME_DIR": str(folder),
        }

    def start(self, *command):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, env=self.environment, cwd=self.folder, stdin=pipe, stdout=pipe, stderr=pipe
        )

    def end(self, process, status):
        out, err = process.communicate(timeout=30)
        assert process.returncode == status, err
        return out, err.decode()

    def fail(self, job, *flags, arguments=(), launcher=()):
        (self.folder / "job.py").write_text(PRELUDE + job)
        command = "gpushim", "run", *flags, "--", *launcher, sys.executable, "job.py", *arguments
        return self.end(self.start(*command), 1)[1]

    def paste(self, command):
        return self.end(self.start("sh", "-c", command), 0)[0]


@pytest.fixture
def shell(tmp_path):
    if is_sanitized():
        pytest.skip("the library would be preloaded into programs that have no sanitizer")
    return Shell(tmp_path)


def cures(text):
    return re.findall(r"(?m)^gpushim:   (?:cure|or): +(.*)$", text)


def test_data_that_does_not_fit_and_each_alternative(shell):
    text = shell.fail(TOO_LARGE, "--idle", "5s")
    assert "does not fit the card; it needs at least 1.0 GiB more" in text.splitlines()[0]
    fit, spill = cures(text)
    assert fit == f"gpushim run --fit --idle 5s -- {sys.executable} job.py"
    assert "--spill" in spill
    shell.paste(fit)
    shell.paste(spill)


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("GPUSHIM_SPILL", "512M", "spill ceiling of 512.0 MiB"),
        ("GPUSHIM_LIMIT", "2G", "its limit of 2.0 GiB"),
        ("GPUSHIM_MODE", "rescue", "does not fit"),
    ],
)
def test_an_exported_option_that_is_in_the_way(shell, variable, value, words):
    shell.environment[variable] = value
    text = shell.fail("for _ in range(4): take(GIB)" if "LIMIT" in variable else TOO_LARGE)
    assert words in text
    shell.paste(cures(text)[0])


def test_a_card_that_is_too_large_is_refused_with_the_largest(shell):
    job = sys.executable, "-c", PRELUDE + "take(8 * GIB); take(256 * MIB); print('ran')"
    out, text = shell.end(shell.start("gpushim", "run", "--card", "1000T", *job), 2)
    assert not out and "the host can back" in text
    text = shell.end(shell.start("gpushim", "run", "--card=10G", "--spill=1G", *job), 2)[1]
    largest = re.search(r"the largest is --card (\w+)", text)[1]
    assert largest == "9G"
    assert shell.end(shell.start("gpushim", "run", "--card", largest, "--spill=1G", *job), 0)[0]


@pytest.mark.parametrize(
    ("flags", "words"), [("--card 50%", "percentage"), ("--card 9G --mode off", "cannot go with")]
)
def test_a_card_that_makes_no_sense_is_refused(shell, flags, words):
    assert words in shell.end(shell.start("gpushim", "run", *flags.split(), "true"), 2)[1]


def test_a_neighbour_is_waited_for(shell):
    shell.environment["SIM_SHARED"] = str(shell.folder / "cards")
    holder = shell.start(sys.executable, "-uc", PRELUDE + "take(6 * GIB); print(); input()")
    try:
        holder.stdout.readline()
        text = shell.fail("take(4 * GIB)")
        assert "cannot tell who holds 6.0 GiB of the card's 8.0 GiB: other processes" in text
        job = shell.start("sh", "-c", cures(text)[0])
        assert b"waiting up to" in job.stderr.readline()
    finally:
        holder.communicate(b"\n", timeout=30)
    shell.end(job, 0)


def test_growth_is_told_from_size(shell):
    text = shell.fail("for _ in range(68): take(128 * MIB); time.sleep(0.05)")
    assert "has grown at every step" in text
    shell.paste(cures(text)[0])


def test_any_argument_comes_back_unchanged(shell):
    words = [
        b"",
        b"a b",
        b"it's",
        b"$(touch x)`;*~",
        b"\x1b[2J\t",
        b"two\nlines\n",
        b"\xff\xc2\x9b",
    ]
    words.append("gr\u00fc\u00df".encode())
    job = TOO_LARGE + "print([os.fsencode(word) for word in sys.argv[1:]])"
    cure = cures(shell.fail(job, arguments=words))[0]
    assert cure.isprintable()
    assert shell.paste(cure.encode()).decode() == f"{words}\n"


def test_a_command_is_never_cut(shell):
    text = shell.fail(TOO_LARGE, arguments=["x" * 2000])
    assert cures(text)[0].endswith("gpushim run -- COMMAND")


def test_a_worker_names_its_launcher(shell):
    (shell.folder / "torchrun").write_text('TORCHELASTIC_RUN_ID=1 "$@"\nexit $?\n')
    cure = cures(shell.fail(TOO_LARGE, launcher=("sh", "torchrun")))[0]
    assert cure.startswith("gpushim run --fit -- sh torchrun ")
    shell.paste(cure)


@pytest.mark.parametrize(
    ("variables", "refuses", "message", "words"),
    [
        (
            {"PYTORCH_ALLOC_CONF": "per_process_memory_fraction:0.1"},
            "'PYTORCH_ALLOC_CONF' in os.environ",
            "CUDA out of memory. Tried to allocate 1024.00 MiB. 819.20 MiB allowed; Of the",
            "PyTorch's own memory fraction",
        ),
        (
            {"CUPY_GPU_MEMORY_LIMIT": "10%"},
            "'CUPY_GPU_MEMORY_LIMIT' in os.environ",
            "Out of memory allocating 1,073,741,824 bytes (allocated so far: 8 bytes, limit set to: 9 bytes).",
            "CuPy's own pool",
        ),
        (
            {"XLA_PYTHON_CLIENT_ALLOCATOR": "bfc"},
            "os.environ['XLA_PYTHON_CLIENT_ALLOCATOR'] != 'cuda_async'",
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.00GiB",
            "JAX's allocator",
        ),
    ],
)
def test_a_frameworks_own_setting(shell, variables, refuses, message, words):
    shell.environment |= variables
    job = (
        f"sys.modules['jax'] = types\ntake(GIB)\nif {refuses}: raise OutOfMemoryError({message!r})"
    )
    text = shell.fail(job)
    assert words in text and "asked for 1.0 GiB more" in text
    shell.paste(cures(text)[0])


def test_the_trace_has_the_diagnosis(shell):
    text = shell.fail(TOO_LARGE, "--trace", "trace.json", arguments=['"</script>'])
    events = json.loads((shell.folder / "trace.json").read_text())
    (found,) = (event["args"] for event in events if event["name"] == "diagnosis")
    assert found["cures"] == cures(text)
    assert f"device {found['device']}: {found['text']}\n" in text
    assert [row["args"]["free"] for row in events if row["name"] == "card"][-1] == 0


def test_tensors_are_listed_by_size_without_stacks(shell):
    text = shell.fail(TORCH + LOSSES)
    assert "8.0 GiB in tensors, 0 B unused in its cache; most in 8 x 1.0 GiB" in text
    assert "holders:" not in text


@pytest.mark.parametrize("flags", [["--stacks"], ["--trace", "trace.json", "--stacks"]])
def test_a_list_of_losses_is_named_by_its_lines(shell, flags):
    text = shell.fail(TORCH + LOSSES, *flags)
    line = (PRELUDE + TORCH).count("\n") + 3
    assert f"holders: 7.0 GiB in 7 from job.py:{line}\n" in text
    assert f"`losses`, appended at job.py:{line + 1}, keeps 8 tensors" in text
    assert " ".join(flags) + " -- " in cures(text)[0]
    if "--trace" in flags:
        events = json.loads((shell.folder / "trace.json").read_text())
        last = {row["args"]["at"]: row["args"] for row in events if row["name"] == "holders"}
        top = {"where": f"job.py:{line}", "bytes": 7 << 30, "count": 7}
        assert last["peak"]["holders"][0] == last["failure"]["holders"][0] == top
        counters = [row["args"] for row in events if row["name"] == "framework"]
        assert {"tensors": 8 << 30, "cache": 0} in counters


def test_a_traceback_that_holds_tensors_is_cleared(shell):
    cells = """\
def cell(fails):
    batch = [Tensor() for _ in range(5)]
    assert not fails
try: cell(True)
except AssertionError as error: sys.last_traceback = error.__traceback__
exec(os.environ.get("PASTED", ""))
cell(False)
"""
    text = shell.fail(TORCH + cells)
    assert "the traceback of an earlier error still holds 5.0 GiB of tensors" in text
    shell.environment["PASTED"] = cures(text)[0]
    shell.paste(f"gpushim run -- {sys.executable} job.py")


@pytest.mark.parametrize("handler", ["signal.default_int_handler", "give_up"])
def test_an_interrupt_while_holders_are_listed_reaches_the_program(shell, handler):
    job = f"""\
import signal
def give_up(*_): raise TimeoutError
sys.modules["torch.cuda.memory"]._snapshot = lambda: signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, {handler})
try:
    tensors = [Tensor() for _ in range(3)]
except (KeyboardInterrupt, TimeoutError):
    sys.exit("interrupted")
"""
    assert "interrupted" in shell.fail(TORCH + job, "--stacks")
