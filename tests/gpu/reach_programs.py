"""Work whose kernels may reach memory that no argument names: reach_programs.py JOB PART PARTS FILE.

It pickles the results of part PART into FILE, for reach.py to compare. With the library of
tests/support/decoys preloaded, every page that can leave does so before each call of a trial.
"""

import ctypes
import datetime
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")
trees: Any = import_module("torch.utils._pytree")

Trials = Iterator[tuple[str, Callable[[], Any]]]
DEVICE, MIB, SECONDS = "cuda", 1 << 20, 55
HOLES = [512] * 32 + [size << 10 for size in (1, 2, 4, 8, 16, 64) for _ in range(6)]
# These compile a kernel for each sample, which takes too long, or give memory that nothing wrote.
LEFT_OUT = ("jiterator", "special.", "resize", "empty", "new_empty")


def scatter_small_tensors() -> list[Any]:
    """Leaves one hole in each page of PyTorch's cache, so that small tensors seldom share a page."""
    sizes = [size for hole in HOLES for size in (MIB, MIB - hole, hole)]
    tensors = [torch.zeros(size, dtype=torch.uint8, device=DEVICE) for size in sizes]
    return tensors[0::3] + tensors[1::3]


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in trees.tree_leaves(tree) if torch.is_tensor(leaf)]


def elements_in(sample: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_in((sample.input, sample.args)))


def forward_and_backward(operator: Any, sample: Any) -> Any:
    def copy(tensor: Any) -> Any:
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    first, rest, named = trees.tree_map_only(
        torch.Tensor, copy, (sample.input, sample.args, sample.kwargs)
    )
    results = operator(first, *rest, **named)
    leaves = [tensor for tensor in tensors_in((first, rest)) if tensor.requires_grad]
    roots = [
        tensor.abs().sum()
        for tensor in tensors_in(results)
        if tensor.requires_grad and tensor.layout == torch.strided
    ]
    return results, roots and leaves and torch.autograd.grad(roots, leaves, allow_unused=True)


def operators(part: int, parts: int) -> Trials:
    """The largest sample of each, in float32 if it takes that."""
    catalogue = import_module("torch.testing._internal.common_methods_invocations").op_db
    for operator in catalogue[part::parts]:
        types = sorted(operator.supported_dtypes(DEVICE), key=str)
        if operator.name.startswith(LEFT_OUT) or not types:
            continue
        dtype = torch.float32 if torch.float32 in types else types[0]
        learns = operator.supports_autograd and dtype in operator.supported_backward_dtypes(DEVICE)
        torch.manual_seed(0)
        samples = list(operator.sample_inputs(DEVICE, dtype, requires_grad=learns))
        if samples:
            largest = max(samples, key=elements_in)
            samples.clear()
            name = f"{operator.name}.{operator.variant_test_name}".rstrip(".")
            yield name, partial(forward_and_backward, operator, largest)


def triton(_part: int, _parts: int) -> Trials:
    yield from import_module("tests.gpu.reach_kernels").TRIALS.items()


def ranks(rank: int, count: int) -> Trials:
    """NCCL takes the ranks for two hosts, so that they can share a card."""
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    group = torch.distributed
    store = Path(sys.argv[-1]).with_name("store")
    patience = datetime.timedelta(seconds=SECONDS)
    group.init_process_group("nccl", store.as_uri(), patience, count, rank)

    def exchange(length: int) -> Any:
        def numbers(factor: int = 1) -> Any:
            return torch.arange(length * factor, device=DEVICE) % 1009 + rank

        summed, told, own, other = numbers(), numbers(), numbers(), numbers()
        gathered, scattered, swapped = numbers(count), numbers(), numbers(count)
        group.all_reduce(summed)
        group.broadcast(told, 1)
        group.all_gather_into_tensor(gathered, numbers())
        group.reduce_scatter_tensor(scattered, numbers(count))
        group.all_to_all_single(swapped, numbers(count))
        pair = [group.P2POp(group.isend, own, 1 - rank), group.P2POp(group.irecv, other, 1 - rank)]
        for request in group.batch_isend_irecv(pair):
            request.wait()
        return summed, told, gathered, scattered, swapped, other

    def many_in_one_group() -> Any:
        """More than fit among a kernel's arguments, so that NCCL leaves their list in memory."""
        inboxes = [torch.zeros(64, device=DEVICE) for _ in range(96)]
        letters = [torch.full((64,), 2.0 * i + rank, device=DEVICE) for i in range(96)]
        steps = [group.P2POp(group.isend, letter, 1 - rank) for letter in letters]
        steps += [group.P2POp(group.irecv, inbox, 1 - rank) for inbox in inboxes]
        for request in group.batch_isend_irecv(steps):
            request.wait()
        return inboxes

    for length in 32, 1 << 19, 3 << 20:
        yield f"exchange:{length}", partial(exchange, length)
    yield "many_in_one_group", many_in_one_group
    group.destroy_process_group()


def on_host(tensor: Any) -> Any:
    dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    wide = torch.complex128 if dense.is_complex() else torch.float64
    return dense.cpu().to(wide).resolve_conj().resolve_neg().numpy()


def main(job: str, part: int, parts: int, file: Path) -> None:
    deadline = time.monotonic() + SECONDS
    warnings.simplefilter("ignore")
    # This also fills what torch.empty gives.
    torch.use_deterministic_algorithms(True, warn_only=True)
    arm = getattr(ctypes.CDLL(None), "decoys_arm", lambda _: 0)
    fillers = scatter_small_tensors()
    results: dict[str, Any] = {}
    for name, trial in {"operators": operators, "triton": triton, "ranks": ranks}[job](part, parts):
        if time.monotonic() > deadline:
            break
        print("trying", name)
        torch.manual_seed(0)
        arm(True)
        try:
            outputs = tensors_in(trial())
        except (RuntimeError, TypeError, ValueError) as error:
            outputs = [repr(error)]
        decoys = arm(False)
        torch.cuda.synchronize()
        results[name] = decoys, [on_host(one) if torch.is_tensor(one) else one for one in outputs]
    assert not any(filler.any() for filler in fillers), "a tensor that no call named has changed"
    file.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
