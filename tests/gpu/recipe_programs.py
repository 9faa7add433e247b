"""The programs of recipes.py, which know nothing about gpushim: recipe_programs.py NAME."""

import contextlib
import ctypes
import gc
import os
import sys
from importlib import import_module
from typing import Any

MIB, GIB = 1 << 20, 1 << 30
LAYER = 64 * MIB


class Driver:
    def __init__(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.blocks: list[ctypes.c_uint64] = []
        context = ctypes.c_void_p()
        assert not self.cuda.cuInit(0)
        assert not self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not self.cuda.cuCtxSetCurrent(context)

    def sizes(self) -> tuple[int, int]:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        assert not self.cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value, total.value

    def take(self, size: int) -> bool:
        block, last = ctypes.c_uint64(), ctypes.c_uint8()
        if self.cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)):
            return False
        self.blocks.append(block)
        end, one = ctypes.c_uint64(block.value + size - 1), ctypes.c_size_t(1)
        assert not self.cuda.cuMemsetD8_v2(end, 3, one)
        assert not self.cuda.cuMemcpyDtoH_v2(ctypes.byref(last), end, one) and last.value == 3
        return True

    def checkpoint(self, step: str, pid: int) -> bool:
        """Lock, Checkpoint, Restore or Unlock, with the default arguments."""
        function = getattr(self.cuda, f"cuCheckpointProcess{step}", None)
        return function is not None and not function(pid, ctypes.create_string_buffer(256))

    def free(self) -> None:
        while self.blocks:
            assert not self.cuda.cuMemFree_v2(self.blocks.pop())


def tensor(size: int, value: int = 3) -> Any:
    torch = import_module("torch")
    made = torch.full((size,), value, dtype=torch.uint8, device="cuda")
    assert made[0].item() == made[-1].item() == value
    return made


def array(size: int, value: int = 3) -> Any:
    made = import_module("cupy").empty(size, dtype="uint8")
    made.data.memset(value, size)
    assert made[:1].get()[0] == made[-1:].get()[0] == value
    return made


class Model:
    """Layers in which each number is its own place, plus what was added to the layer."""

    def __init__(self, size: int) -> None:
        torch = import_module("torch")
        self.places = torch.arange(LAYER // 8, dtype=torch.int64, device="cuda")
        self.added = [index << 32 for index in range(size // LAYER)]
        self.layers = [self.places + added for added in self.added]

    def change(self, number: int) -> None:
        index = number % len(self.layers)
        self.layers[index] += 1
        self.added[index] += 1

    def right_bytes(self) -> int:
        pairs = zip(self.layers, self.added, strict=True)
        return 8 * int(sum((layer - self.places).eq(added).sum() for layer, added in pairs))

    def move(self, device: str) -> None:
        self.layers = [layer.to(device) for layer in self.layers]
        import_module("torch").cuda.synchronize()
        import_module("torch").cuda.empty_cache()


def worker() -> None:
    """Answers each line of its input with a number."""
    driver, models = Driver(), []
    for line in sys.stdin:
        answer = 1
        match line.split():
            case ["take", size]:
                answer = driver.take(int(size))
            case ["free"]:
                driver.free()
            case ["room"]:
                answer = driver.sizes()[0]
            case ["torch_test", size]:
                tensor(int(size))
            case ["empty_cache"]:
                import_module("torch").cuda.empty_cache()
            case ["load", size]:
                models.append(Model(int(size)))
                answer = models[0].right_bytes()
            case ["serve", *changes]:
                for number in changes:
                    models[0].change(int(number))
                answer = models[0].right_bytes()
            case ["move", device]:
                models[0].move(device)
            case ["checkpoint", pid, *steps]:
                answer = all(driver.checkpoint(step, int(pid)) for step in steps)
            case _:
                sys.exit(f"unknown request: {line}")
        print(int(answer))


def cublas_starts_on_a_full_cache() -> None:
    torch = import_module("torch")
    ones, product = torch.ones(256, 256, device="cuda"), torch.empty(256, 256, device="cuda")
    tensors = []
    for size in (256 * MIB, 12 * MIB, MIB):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                tensors.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    tensors.clear()
    assert torch.mm(ones, ones, out=product)[0, 0].item() == 256


def pin_a_segment(make: Any) -> None:
    make(3 * GIB)
    survivor = make(64 * MIB, 5)
    make(7 * GIB // 2)
    assert survivor[-1:].tolist() == [5]


def tensor_pins_a_segment() -> None:
    pin_a_segment(tensor)


def array_pins_a_segment() -> None:
    pin_a_segment(array)


def async_array_pins_nothing() -> None:
    cuda = import_module("cupy").cuda
    cuda.set_allocator(cuda.malloc_async)
    pin_a_segment(array)


def five_tensors() -> None:
    tensors = [tensor(GIB, mark) for mark in range(5)]
    assert [each[-1].item() for each in tensors] == list(range(5))


def tensors_in_cycles() -> None:
    tensor(MIB)
    gc.collect()
    for step in range(12):
        record: dict[str, Any] = {"output": tensor(GIB, step)}
        record["owner"] = record


def fft_plans() -> None:
    cupy = import_module("cupy")
    for factor in (7, 9, 10, 12, 14, 15, 18, 20):
        length = factor << 22
        first = complex(cupy.fft.fft(cupy.ones(length, dtype="complex64"))[0])
        assert abs(first / length - 1) < 1e-3


def tensor_fits(size: int) -> bool:
    with contextlib.suppress(import_module("torch").OutOfMemoryError):
        return tensor(size) is not None
    return False


def card_has_23_gib() -> None:
    assert import_module("torch").cuda.mem_get_info()[1] == 23 * GIB
    assert tensor_fits(GIB) and not tensor_fits(23 * GIB + MIB)


def card_has_6_gib() -> None:
    cuda = import_module("torch").cuda
    assert cuda.mem_get_info()[1] == cuda.get_device_properties(0).total_memory == 6 * GIB
    tensor(5 * GIB)


def tensor_of_5_gib() -> None:
    """The convolution asks the allocator for its largest workspace meanwhile."""
    torch = import_module("torch")
    _kept = tensor(5 * GIB)
    torch.backends.cudnn.benchmark = True
    ones = torch.ones(8, 8, 32, 32, device="cuda")
    assert torch.nn.functional.conv2d(ones, ones[:, :, :3, :3]).eq(72).all()


def script_chooses_a_setting() -> None:
    os.environ["PYTORCH_ALLOC_CONF"] = "max_split_size_mb:128"
    tensor(MIB)
    settings = import_module("torch").cuda.memory._snapshot()["allocator_settings"]
    assert settings["max_split_size"] == 128 * MIB


def plan_a_device_map() -> None:
    torch = import_module("torch")
    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(20)))
    plan = import_module("accelerate").infer_auto_device_map(model)
    assert torch.cuda.mem_get_info()[0] <= 4 * GIB
    print(f"it offloads: {any(isinstance(place, str) for place in plan.values())}")


def largest_batch() -> None:
    sizes = [count for count in (1, 3, 5) if tensor_fits(count * GIB)]
    print(f"the largest batch has {max(sizes)} GiB")


def backward_pass_takes(size: int) -> None:
    """The hook runs on autograd's thread."""
    leaf = import_module("torch").ones(8, device="cuda", requires_grad=True)
    leaf.register_hook(lambda gradient: (tensor(size), gradient)[1])
    leaf.sum().backward()


def strand_a_segment() -> Any:
    tensor(5 * GIB // 2)
    return tensor(64 * MIB)


def backward_pass_pins_a_segment() -> None:
    _survivor = strand_a_segment()
    backward_pass_takes(3 * GIB)


def search_in_a_backward_pass() -> None:
    _survivor = strand_a_segment()
    for count in 3, 1:
        with contextlib.suppress(import_module("torch").OutOfMemoryError):
            backward_pass_takes(count * GIB)
            print(f"the backward pass got {count} GiB")
            return


def frameworks_take_turns() -> None:
    tensor(3 * GIB)
    array(3 * GIB)
    import_module("numba.cuda").device_array(3 * GIB, dtype="uint8")


def array_of_5_gib() -> None:
    array(5 * GIB)


def jax_ones(size: int) -> Any:
    ones = import_module("jax.numpy").ones((size // (4 * MIB), MIB), "float32")
    assert "cuda" in str(ones.devices()).lower() and float(ones[-1, -1]) == 1
    return ones


def jax_takes_its_share() -> None:
    (device,) = jax_ones(4 * MIB).devices()
    free, total = Driver().sizes()
    for taken in (device.memory_stats()["bytes_limit"], total - free):
        assert 0.7 * total < taken < 0.8 * total, (taken, total)


def library_beside_jax() -> None:
    jax_ones(4 * MIB)
    assert Driver().take(2 * GIB), "out of memory"


def jax_array_of_5_gib() -> None:
    jax_ones(5 * GIB)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
