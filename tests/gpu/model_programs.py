"""Whole models with random weights: model_programs.py JOB FOLDER [RANK].

A job prints its results exactly, the peak of its tensors and, under gpushim, the bytes that moved.
"""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.jobs import programs
from bench.jobs.catalogue import JOBS, Shape
from bench.jobs.programs import torch, transformers
from tests.gpu.fit_programs import moved

FLUX = Shape(layers=4, width=3072, inner=10240, batch=1, length=512, steps=2)
# transformers loads nothing onto a card of under 1.2 GiB.
LLAMA = Shape(layers=26, width=2048, inner=5632, batch=8, length=128, steps=16, heads_per_key=4)
RANK = replace(JOBS["ddp"].shape, steps=4)

Results = Iterable[list[float]]


def run_program(name: str, shape: Shape, _folder: Path) -> Results:
    program = programs.PROGRAMS[name]
    return program.steps(program.build(shape), shape)


def generate(folder: Path) -> Results:
    """The first run saves the model. Compiling it would take longer than all the rest."""
    saved = folder / "model"
    if not saved.exists():
        programs.SERVED_LLAMA(LLAMA).save_pretrained(saved)
        gc.collect()
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(saved, device_map="auto")
    places = {weight.device.type for weight in model.parameters()}
    assert places == {programs.DEVICE}, f"the weights are on {places}"
    prompt = programs.tokens(LLAMA.batch, LLAMA.length)
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=LLAMA.steps,
        max_new_tokens=LLAMA.steps,
        do_sample=False,
        cache_implementation="static",
        disable_compile=True,
        return_dict_in_generate=True,
        output_logits=True,
    )
    return [*map(programs.sample, output.logits), *output.sequences.float().tolist()]


PROGRAMS: dict[str, Callable[[Path], Results]] = {
    "flux": partial(run_program, "diffusion", FLUX),
    "generate": generate,
    "ddp": partial(run_program, "ddp", RANK),
    "fsdp": partial(run_program, "fsdp", RANK),
}


def main(job: str, folder: str, rank: str = "") -> None:
    began = time.monotonic()
    torch.backends.cuda.enable_cudnn_sdp(False)
    if rank:
        torch.use_deterministic_algorithms(True)
        programs.join_on_one_card(f"{folder}/store-{os.environ['RUN']}", int(rank), 2)
    torch.manual_seed(0)
    for result in PROGRAMS[job](Path(folder)):
        print("result", *(value.hex() for value in result))
    print("peak", torch.cuda.max_memory_allocated())
    print(f"seconds {time.monotonic() - began:.1f}")
    if "GPUSHIM_MODE" in os.environ:
        print("moved", moved())
    if rank:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
