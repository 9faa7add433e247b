"""The job in the README's picture. It needs a GPU, PyTorch and CuPy, and fills the card.

    PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync \
        gpushim run --spill 4G --trace trace.json -- python -m tests.demo.picture
"""

import time

import cupy

from tests.gpu.training import Training, torch

GIB = 1 << 30


def tensor(size):
    return torch.ones(size, dtype=torch.uint8, device="cuda")


training = Training(512, deterministic=False)
training.start()
cupy.ones(8).sum()
for _ in range(6):
    training.step().item()

# Temporaries fill the card and are freed behind a long kernel. CuPy's request needs a drain.
temporaries = []
while torch.cuda.mem_get_info()[0] > 2 * GIB:
    temporaries.append(tensor(GIB))
    time.sleep(0.008)
torch.cuda._sleep(2_000_000_000)
temporaries.clear()
time.sleep(0.4)
array = cupy.ones(40 * GIB, dtype="uint8")
time.sleep(0.6)

# This one is more than is left, so its excess is spilled.
too_large = tensor(torch.cuda.mem_get_info()[0] + 2 * GIB)
time.sleep(0.6)
del too_large, array
cupy.get_default_memory_pool().free_all_blocks()
torch.cuda.synchronize()
time.sleep(0.5)
