"""The jobs themselves: ordinary programs with random weights, which know nothing of gpushim.

A program builds a model, and then yields a few numbers for each step. Reading those waits for the
card, and they are what is compared between runs.
"""

import os
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from bench.jobs.catalogue import Shape

torch: Any = import_module("torch")
transformers: Any = import_module("transformers")
tokenizers: Any = import_module("tokenizers")

DEVICE = "cuda"
# Smaller than a real one, as the number of layers is, so that the embeddings keep their share.
VOCABULARY = 8192
HEAD_WIDTH, CLASSES, PROMPT_CHUNK, DENOISING_STEPS = 128, 1000, 384, 4

Steps = Iterator[list[float]]
Batch = dict[str, Any]


def join_on_one_card(store: str, rank: int, count: int) -> None:
    """NCCL refuses two ranks on one card, unless it takes them to be on different hosts."""
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    backend = torch.distributed.get_default_backend_for_device(DEVICE)
    torch.distributed.init_process_group(backend, f"file://{store}", rank=rank, world_size=count)


def tokens(batch: int, length: int) -> Any:
    return torch.randint(VOCABULARY, (batch, length), device=DEVICE)


def sample(output: Any) -> list[float]:
    """Single values, since a mean would hide a wrong weight."""
    flat = output.flatten()
    values: list[float] = flat[:: flat.numel() // 31 | 1].float().tolist()
    return values


def dimensions(shape: Shape) -> dict[str, int]:
    return {
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.inner,
        "num_attention_heads": shape.width // HEAD_WIDTH,
    }


def language_model(family: str, dtype: Any, shape: Shape) -> Any:
    config = transformers.AutoConfig.for_model(
        family,
        **dimensions(shape),
        num_key_value_heads=shape.width // HEAD_WIDTH // shape.heads_per_key,
        vocab_size=VOCABULARY,
        max_position_embeddings=2 * shape.length + shape.steps,
        eos_token_id=2,
    )
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def vision_model(shape: Shape) -> Any:
    sizes = dimensions(shape) | {"num_attention_heads": shape.width // 64}
    config = transformers.ViTConfig(**sizes, image_size=shape.length, num_labels=CLASSES)
    with torch.device(DEVICE):
        return transformers.AutoModelForImageClassification.from_config(config)


def flux_pipeline(shape: Shape) -> Any:
    """Flux.1's blocks and its T5's, fewer of each, with a narrow CLIP and VAE."""
    diffusers: Any = import_module("diffusers")
    double, text_width = max(1, shape.layers // 4), shape.width * 4 // 3
    words = tokenizers.models.WordLevel({"?": 0, "a": 3, "red": 4, "fox": 5}, unk_token="?")
    splitter = tokenizers.Tokenizer(words)
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="?", model_max_length=77
    )
    clip = transformers.CLIPTextConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, bos_token_id=1, eos_token_id=2
    )
    t5 = transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=text_width,
        d_ff=shape.inner,
        num_layers=double + 1,
        num_heads=text_width // 64,
        feed_forward_proj="gated-gelu",
    )
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(DEVICE):
        models = {
            "text_encoder": transformers.CLIPTextModel(clip),
            "text_encoder_2": transformers.T5EncoderModel(t5),
            "transformer": diffusers.FluxTransformer2DModel(
                num_layers=double,
                num_single_layers=max(1, shape.layers - double),
                num_attention_heads=shape.width // HEAD_WIDTH,
                joint_attention_dim=text_width,
                pooled_projection_dim=clip.hidden_size,
            ),
            "vae": diffusers.AutoencoderKL(
                down_block_types=["DownEncoderBlock2D"] * 4,
                up_block_types=["UpDecoderBlock2D"] * 4,
                block_out_channels=[32, 64, 128, 128],
                latent_channels=16,
                shift_factor=0.0,
                use_quant_conv=False,
                use_post_quant_conv=False,
            ),
        }
    torch.set_default_dtype(torch.float32)
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
        **{name: model.eval() for name, model in models.items()},
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def train(model: Any, batches: Iterable[Batch]) -> Steps:
    """Mixed precision with AdamW and clipping, as transformers' Trainer has it."""
    model.train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    for batch in batches:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        yield [loss.item(), norm.item()]


def train_on_text(model: Any, batch: int, lengths: list[int]) -> Steps:
    texts = (tokens(batch, length) for length in lengths)
    return train(model, ({"input_ids": t, "labels": t, "use_cache": False} for t in texts))


def fine_tune(model: Any, shape: Shape) -> Steps:
    return train_on_text(model, shape.batch, [shape.length] * shape.steps)


def fine_tune_unevenly(model: Any, shape: Shape) -> Steps:
    """Lengths are spread evenly from half of the longest to all of it, and shuffled."""
    lengths = [shape.length - shape.length * i // (2 * shape.steps) for i in range(shape.steps)]
    random.Random(0).shuffle(lengths)
    return train_on_text(model, shape.batch, lengths)


def fine_tune_replicated(model: Any, shape: Shape) -> Steps:
    torch.manual_seed(1 + torch.distributed.get_rank())
    return fine_tune(torch.nn.parallel.DistributedDataParallel(model), shape)


def fine_tune_sharded(model: Any, shape: Shape) -> Steps:
    torch.manual_seed(1 + torch.distributed.get_rank())
    for part in (*model.model.layers, model):
        torch.distributed.fsdp.fully_shard(part)
    return fine_tune(model, shape)


def classify(model: Any, shape: Shape) -> Steps:
    def batch() -> Batch:
        images = torch.randn(shape.batch, 3, shape.length, shape.length, device=DEVICE)
        return {"pixel_values": images, "labels": tokens(shape.batch, 1)[:, 0] % CLASSES}

    return train(model, (batch() for _ in range(shape.steps)))


def draw(pipeline: Any, shape: Shape) -> Steps:
    """A step is a whole image, from the prompt to the pixels."""
    for _ in range(shape.steps):
        output = pipeline(
            ["a red fox"] * shape.batch,
            height=shape.length,
            width=shape.length,
            num_inference_steps=DENOISING_STEPS,
            max_sequence_length=256,
            output_type="pt",
        )
        yield sample(output.images)


def predict(model: Any, text: Any, cache: Any = None) -> list[float]:
    with torch.no_grad():
        output = model(text, past_key_values=cache, use_cache=cache is not None, logits_to_keep=1)
    return sample(output.logits)


def prefill(model: Any, shape: Shape) -> Steps:
    model.eval()
    for _ in range(shape.steps):
        yield predict(model, tokens(shape.batch, shape.length))


def decode(model: Any, shape: Shape) -> Steps:
    """The first step is the prompt, and each later one a token.

    The tokens are random, since a model with random weights would repeat one, and so would use
    the same experts for ever. The cache and the experts' kernels are those that `generate` picks.
    """
    model.eval()
    offloading = model.generation_config.cache_implementation == "offloaded"
    cache = transformers.DynamicCache(config=model.config, offloading=offloading)
    chunks = tokens(shape.batch, shape.length).split(PROMPT_CHUNK, dim=1)
    answers = [predict(model, chunk, cache) for chunk in chunks]
    yield answers[-1]
    if hasattr(model.config, "num_experts"):
        model.set_experts_implementation("batched_mm")
    for _ in range(shape.steps - 1):
        yield predict(model, tokens(shape.batch, 1), cache)


class Program(NamedTuple):
    build: Callable[[Shape], Any]
    steps: Callable[[Any, Shape], Steps]


TRAINED_LLAMA = partial(language_model, "llama", torch.float32)
SERVED_LLAMA = partial(language_model, "llama", torch.bfloat16)
PROGRAMS = {
    "finetune": Program(TRAINED_LLAMA, fine_tune),
    "uneven": Program(TRAINED_LLAMA, fine_tune_unevenly),
    "ddp": Program(TRAINED_LLAMA, fine_tune_replicated),
    "fsdp": Program(TRAINED_LLAMA, fine_tune_sharded),
    "vision": Program(vision_model, classify),
    "diffusion": Program(flux_pipeline, draw),
    "prefill": Program(SERVED_LLAMA, prefill),
    "decode": Program(SERVED_LLAMA, decode),
    "experts": Program(partial(language_model, "olmoe", torch.bfloat16), decode),
}
