"""What a user would do without gpushim, each with the fastest settings that its library documents.

Each changes a model that was built on the card. It is given the bytes by which the job's peak
exceeds the room.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from bench.jobs.programs import DEVICE, torch

# PyTorch's allocator cannot fill the card to the last byte.
HEADROOM = 128 << 20


def checkpoint(every: int, model: Any, _excess: int) -> None:
    model.gradient_checkpointing_enable({"use_reentrant": False}, every_n_layers=every)


def save_on_cpu(model: Any, _excess: int) -> None:
    forward = model.forward

    def saving(**batch: Any) -> Any:
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return forward(**batch)

    model.forward = saving


def dispatch(model: Any, excess: int) -> None:
    """What `from_pretrained(device_map="auto")` does, with the largest `max_memory` that fits."""
    accelerate: Any = import_module("accelerate")
    weights = sum(weight.nbytes for weight in model.parameters())
    places = accelerate.infer_auto_device_map(
        model,
        max_memory={0: max(0, weights - excess - HEADROOM), "cpu": 2 * weights},
        no_split_module_classes=list(model._no_split_modules),
    )
    for name in [name for name, place in places.items() if place == "cpu"]:
        model.get_submodule(name).to("cpu")
    accelerate.dispatch_model(
        model,
        places,
        main_device=0,
        state_dict=model.state_dict(),
        skip_keys=model._skip_keys_device_placement,
        force_hooks=True,
    )


def offload_groups(model: Any, _excess: int, **settings: Any) -> None:
    """Pinned weights, fetched ahead on a stream. A pipeline's two small models stay on the card."""
    apply = import_module("diffusers.hooks").apply_group_offloading
    streamed = {"onload_device": torch.device(DEVICE), "use_stream": True, "record_stream": True}
    if isinstance(model, torch.nn.Module):
        apply(model, offload_type="leaf_level", **streamed)
    else:
        # T5's blocks lie too deep in it for "block_level" to find them.
        apply(model.text_encoder_2, offload_type="leaf_level", **streamed)
        apply(model.transformer, **settings, **streamed)


def offload_cache(model: Any, _excess: int) -> None:
    model.generation_config.cache_implementation = "offloaded"


ALTERNATIVES: dict[str, Callable[[Any, int], None]] = {
    **{f"checkpoint_{every}": partial(checkpoint, every) for every in (1, 2, 3)},
    "save_on_cpu": save_on_cpu,
    "accelerate": dispatch,
    "leaves": partial(offload_groups, offload_type="leaf_level"),
    "blocks": partial(offload_groups, offload_type="block_level", num_blocks_per_group=1),
    "cache": offload_cache,
}
