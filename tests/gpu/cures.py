#!/usr/bin/env python3
"""Runs jobs that fail under `gpushim run`, checks each diagnosis, and pastes its first cure.

Usage: cures.py [JOB...], with `gpushim` on PATH and an idle GPU. The jobs start side by side and
take the card in turn. Each shrinks it to 4 GiB with a pitched block, which never moves to the host.
"""

import ctypes
import fcntl
import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

MIB, GIB = 1 << 20, 1 << 30
ROOM = 4 * GIB
DEADLINE_S = 100
TOO_LARGE = "(does not fit the card|has grown at every step).*; it needs (at least|more than)"


class Card:
    def __init__(self):
        self.cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert not self.cuda.cuInit(0)
        assert not self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not self.cuda.cuCtxSetCurrent(context)

    def memory(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        assert not self.cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value, total.value

    def leave(self, room):
        address, pitch = ctypes.byref(ctypes.c_uint64()), ctypes.byref(ctypes.c_size_t())
        rows = ctypes.c_size_t((self.memory()[0] - room) // MIB)
        assert not self.cuda.cuMemAllocPitch_v2(address, pitch, ctypes.c_size_t(MIB), rows, 4)


def take_turn():
    """The lock goes with the process, a moment before its memory does."""
    fcntl.flock(os.open(os.environ["CURES_LOCK"], os.O_RDWR), fcntl.LOCK_EX)
    card, deadline = Card(), time.monotonic() + 3
    while card.memory()[1] - card.memory()[0] > 2 * GIB and time.monotonic() < deadline:
        time.sleep(0.05)
    return card


def small_card_for_torch():
    import torch
    import torch._dynamo  # an optimiser would import it, slowly, during the turn

    card = take_turn()
    torch.nn.Linear(64, 64, device="cuda")(torch.ones(64, 64, device="cuda")).sum().backward()
    card.leave(ROOM)
    return torch


def fine_tune():
    torch = small_card_for_torch()
    count = round(1.15 * ROOM / (4 * 64 * MIB))  # weights, gradients and two moments
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(count)))
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, foreach=False)
    for _ in range(2):
        optimiser.zero_grad()
        loss = model(torch.randn(64, 4096, device="cuda")).square().mean()
        loss.backward()
        optimiser.step()
    assert loss.isfinite().item()


def generate():
    from transformers import LlamaConfig, LlamaForCausalLM

    width, rows, prompt, more = 1024, 1024, 16, 56  # the cache grows by 64 MiB a token
    config = LlamaConfig(
        vocab_size=1024,
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=16,
        num_attention_heads=8,
    )
    model = LlamaForCausalLM(config).half().eval()
    torch = small_card_for_torch()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a plan for each length
    tokens = torch.randint(3, config.vocab_size, (rows, prompt), device="cuda")
    tokens = model.cuda().generate(tokens, min_new_tokens=more, max_new_tokens=more, pad_token_id=0)
    assert tokens.shape == (rows, prompt + more)


def loss_list():
    torch = small_card_for_torch()
    layer, losses = torch.nn.Linear(1024, 1024, device="cuda"), []
    batch = torch.randn(8192, 1024, device="cuda")
    for _ in range(1000):
        loss = layer(batch).tanh().mean()
        losses.append(loss)


def jax_job():
    import jax.numpy as jnp

    take_turn().leave(ROOM)
    count = round(1.1 * ROOM / (64 * MIB))
    # JAX waits 10 s at each refusal, so the first must end the job.
    arrays = [jnp.full(16 * MIB, 1, jnp.int32).block_until_ready() for _ in range(count)]
    assert all(int(array.sum()) == 16 * MIB for array in arrays)


def cupy_job():
    import cupy

    take_turn().leave(ROOM)
    arrays = [cupy.zeros(64 * MIB, cupy.uint8) for _ in range(round(1.15 * ROOM / (64 * MIB)))]
    for array in arrays:
        array.fill(7)
    assert all(array[-1:].get()[0] == 7 for array in arrays)


def hold_briefly():
    Card().leave(GIB)
    print(flush=True)
    time.sleep(1.5)


def neighbour():
    card = take_turn()
    command = [sys.executable, __file__, "--job", "hold_briefly"]
    bare = os.environ | {"LD_PRELOAD": ""}
    with subprocess.Popen(command, env=bare, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        assert not card.cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(ROOM))


def line_of(text):
    lines = [line.strip() for line in Path(__file__).read_text().splitlines()]
    return lines.index(text) + 1


LOSS_LINES = (
    rf"(?s)holders: [^\n]*cures.py:{line_of('loss = layer(batch).tanh().mean()')}\n"
    rf".*appended at \S*cures.py:{line_of('losses.append(loss)')},"
)
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
# Name: function, package, variables, diagnosis, and the flag of the cure if one is to be pasted.
JOBS = {
    "fine_tune": (fine_tune, "torch", {}, TOO_LARGE, "--fit"),
    "expandable": (fine_tune, "torch", EXPANDABLE, TOO_LARGE, "--fit"),
    "generate": (generate, "transformers", {}, TOO_LARGE, "--fit"),
    "jax": (jax_job, "jax", {}, f"{TOO_LARGE}|JAX's allocator refused.*asked for", "--fit"),
    "cupy": (cupy_job, "cupy", {}, TOO_LARGE, "--fit"),
    "neighbour": (neighbour, "ctypes", {}, "other processes hold", "--wait"),
    "loss_list": (loss_list, "torch", {}, LOSS_LINES, None),
}


def shell(command, environment, deadline):
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        process = subprocess.Popen(
            ["sh", "-c", command], env=environment, stdout=log, stderr=log, start_new_session=True
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        log.seek(0)
        return status, log.read()


def check(name, lock, deadline):
    function, package, variables, diagnosis, flag = JOBS[name]
    if not importlib.util.find_spec(package):
        return "skipped", f"{package} is not installed"
    ours = "GPUSHIM_", "PYTORCH_", "XLA_PYTHON_", "LD_PRELOAD"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    environment |= variables | {"CURES_LOCK": lock, "OMP_NUM_THREADS": "1"}
    job = shlex.join([sys.executable, __file__, "--job", function.__name__])
    flags = "" if flag else "--stacks "
    status, text = shell(f"gpushim run {flags}-- {job}", environment, deadline)
    shown = "\n".join(line for line in text.splitlines() if line.startswith("gpushim:"))
    cure = re.search(r"(?m)^gpushim: +cure: +(.*)$", text)
    if status <= 0 or not re.search(diagnosis, text) or not cure or (flag or "") not in cure[1]:
        return "failed", f"status {status}, expected /{diagnosis}/\n{shown}\n{text[-1200:]}"
    if not flag:
        return "passed", shown
    status, text = shell(cure[1], environment, deadline)
    ending = text[-1500:] if status else "".join(text.splitlines(True)[-1:])
    return "failed" if status else "passed", f"{shown}\npasted: status {status}\n{ending}"


def main(names):
    if not set(names) <= set(JOBS):
        sys.exit(f"the jobs are {', '.join(JOBS)}")
    start = time.monotonic()

    def run(name):
        verdict, text = check(name, lock.name, start + DEADLINE_S)
        print(f"{text}\n== {verdict} {name} at {time.monotonic() - start:.0f} s\n", flush=True)
        return verdict

    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(len(names)) as workers:
        verdicts = list(workers.map(run, names))
    print(", ".join(f"{name} {verdict}" for name, verdict in zip(names, verdicts, strict=True)))
    return "failed" in verdicts


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        globals()[sys.argv[2]]()
    else:
        sys.exit(main(sys.argv[1:] or list(JOBS)))
