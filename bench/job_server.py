"""Runs whole jobs on request: job_server.py. It knows nothing of gpushim.

It says "= ready" after its imports, and starts CUDA only when asked. Then each line of input gets
one such line of output, in JSON:

  start              the first use of CUDA, with tiny jobs that load the kernels
  run JOB [BYTES]    the milliseconds of a step, the results, and the peak of live bytes; with BYTES,
                     accelerate keeps only that much of the model on the card
"""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
transformers: Any = import_module("transformers")
GPT2: Any = transformers.GPT2LMHeadModel

VOCABULARY, CONTEXT, HEAD_WIDTH = 16384, 1024, 128
# Rows and tokens. The second batch is the largest, so the untimed steps reach the peak.
UNEVEN = [(16, 400), (16, 1024), (13, 904), (16, 648), (15, 1000), (11, 776), (16, 968), (14, 520)]
FIXED = [(16, 1024)] * 12
# Where pages belong takes a few steps to learn.
UNTIMED_STEPS, UNTIMED_TOKENS, TOKENS = 8, 4, 10


def build(width: int, layers: int, dtype: Any) -> Any:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=CONTEXT,
        n_embd=width,
        n_layer=layers,
        n_head=width // HEAD_WIDTH,
        bos_token_id=0,
        eos_token_id=0,
    )
    torch.manual_seed(1)
    torch.set_default_dtype(dtype)
    try:
        with torch.device("cuda"):
            return GPT2(config)
    finally:
        torch.set_default_dtype(torch.float32)


def tokens(rows: int, length: int) -> Any:
    return torch.randint(VOCABULARY, (rows, length), device="cuda")


def timed(steps: Iterable[Callable[[], float]], untimed: int) -> dict[str, Any]:
    """A step ends by reading its result, which waits for the card."""
    results, times = [], []
    for step in steps:
        began = time.perf_counter()
        results.append(step())
        times.append((time.perf_counter() - began) * 1e3)
    return {"ms": sum(times[untimed:]) / len(times[untimed:]), "results": results}


def fine_tune(batches: list[tuple[int, int]], layers: int = 8) -> dict[str, Any]:
    model = build(1024, layers, torch.float32).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(rows: int, length: int) -> float:
        batch = tokens(rows, length)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return float(loss.item())

    return timed((partial(step, *batch) for batch in batches), UNTIMED_STEPS)


def offloaded(model: Any, room: int) -> Any:
    """The last blocks stay on the host, and accelerate copies each to the card when it runs."""
    blocks = model.transformer.h
    each = sum(weight.nbytes for weight in blocks[0].parameters())
    excess = sum(weight.nbytes for weight in model.parameters()) - room
    kept = max(0, len(blocks) - excess // each - 2)
    places: dict[str, int | str] = {"lm_head": 0}
    places |= {f"transformer.{name}": 0 for name in ("wte", "wpe", "drop", "ln_f")}
    places |= {f"transformer.h.{i}": 0 if i < kept else "cpu" for i in range(len(blocks))}
    for block in blocks[kept:]:
        block.to("cpu")
    return import_module("accelerate").dispatch_model(model, places, main_device=0)


def generate(
    layers: int = 32, prepare: Callable[[Any], Any] = lambda model: model
) -> dict[str, Any]:
    model = prepare(build(2048, layers, torch.bfloat16).eval())
    latest, cache = tokens(4, 32), None

    def step() -> float:
        nonlocal latest, cache
        with torch.no_grad():
            output = model(input_ids=latest, past_key_values=cache, use_cache=True)
        latest, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        return float(latest.sum().item())

    return timed([step] * (UNTIMED_TOKENS + TOKENS), UNTIMED_TOKENS)


def offload_then_wait(room: int, model: Any) -> Any:
    """The model was built on a card with room, which becomes small when this says so."""
    model = offloaded(model, room)
    torch.cuda.empty_cache()
    answer("offloaded")
    sys.stdin.readline()
    return model


JOBS: dict[str, Callable[[], dict[str, Any]]] = {
    "uneven": partial(fine_tune, UNEVEN * 2),
    "fixed": partial(fine_tune, FIXED),
    "generate": generate,
}


def run(job: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    torch.cuda.reset_peak_memory_stats()
    try:
        return job() | {"peak": torch.cuda.max_memory_allocated()}
    except Exception as error:  # noqa: BLE001
        return {"error": repr(error)}


def checked(found: dict[str, Any]) -> dict[str, Any]:
    """Apart from `run`, since gpushim leaves alone an error that its handler is looking for."""
    error = found.pop("error", "")
    if error and "out of memory" not in error and "ALLOC_FAILED" not in error:
        sys.exit(error)
    return found


def answer(value: object) -> None:
    print("=", json.dumps(value))


def main() -> None:
    # It compiles a plan for each new length, which would be most of what is timed.
    torch.backends.cuda.enable_cudnn_sdp(False)
    print("= ready")
    for line in sys.stdin:
        found: dict[str, Any] = {}
        match line.split():
            case ["start"]:
                fine_tune([(2, 256)] * (UNTIMED_STEPS + 1), layers=1)
                generate(layers=1)
            case ["run", job]:
                found = run(JOBS[job])
            case ["run", "generate", room]:
                found = run(partial(generate, prepare=partial(offload_then_wait, int(room))))
            case _:
                sys.exit(f"cannot read the request {line!r}")
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        answer(checked(found))


if __name__ == "__main__":
    main()
