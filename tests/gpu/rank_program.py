"""One rank of a data-parallel training job over NCCL, for torchrun.

Rank 0 prints each step's loss exactly, and the peak of its tensors. With "moves" as its argument,
each rank checks that gpushim moved pages.
"""

import os
import sys
from importlib import import_module
from typing import Any

from tests.gpu.fit_programs import moved

torch: Any = import_module("torch")

WIDTH, LAYERS, ROWS, STEPS = 4096, 12, 2048, 6


def train(rank: int) -> list[float]:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(LAYERS)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)
    torch.manual_seed(1 + rank)
    losses = []
    for _ in range(STEPS):
        batch = torch.randn(ROWS, WIDTH, device="cuda")
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        total = loss.detach()
        torch.distributed.all_reduce(total)
        losses.append(total.item())
    return losses


def main() -> None:
    card = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(card)
    torch.use_deterministic_algorithms(True)
    torch.distributed.init_process_group("nccl")
    rank = torch.distributed.get_rank()
    losses = train(rank)
    torch.distributed.destroy_process_group()
    if sys.argv[1:] == ["moves"]:
        assert moved(card), f"no page moved on card {card}"
    if rank == 0:
        print("losses", *(loss.hex() for loss in losses))
        print("peak", torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    main()
