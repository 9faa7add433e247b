"""Fills the card, drops the large buffers behind long kernels, and asks for 8 GiB."""

from max.gpu.host import DeviceBuffer, DeviceContext
from std.sys import exit
from std.time import perf_counter_ns

comptime MIB = 1 << 20
comptime GIB = 1 << 30
comptime Buffer = DeviceBuffer[DType.uint8]


def linger(bytes: Pointer[UInt8, MutAnyOrigin], nanoseconds: Int64):
    var start = perf_counter_ns()
    while Int64(perf_counter_ns() - start) < nanoseconds:
        pass
    bytes[] = 1


def expect(buffer: Buffer, value: UInt8) raises:
    with buffer.map_to_host() as host:
        if host[0] != value or host[len(buffer) - 1] != value:
            print("wrong contents")
            exit(2)


def main() raises:
    var context = DeviceContext()
    var kernel = context.compile_function[linger]()
    var large = List[Buffer]()
    var small = List[Buffer]()
    try:
        while True:
            large.append(context.enqueue_create_buffer[DType.uint8](GIB))
            small.append(context.enqueue_create_buffer[DType.uint8](MIB))
            small[len(small) - 1].enqueue_fill(7)
    except:
        print("filled the card with", len(large), "pairs", flush=True)

    var each = Int64(2_000_000_000 // len(large))
    while len(large) > 0:
        var buffer = large.pop()
        context.enqueue_function(kernel, buffer, each, grid_dim=1, block_dim=1)

    var start = perf_counter_ns()
    try:
        var wanted = context.enqueue_create_buffer[DType.uint8](8 * GIB)
        print("got 8 GiB in", (perf_counter_ns() - start) // 1_000_000, "ms")
        wanted.enqueue_fill(9)
        expect(wanted.create_sub_buffer[DType.uint8](8 * GIB - MIB, MIB), 9)
        _ = wanted^
    except error:
        print("refused 8 GiB:", error)
        exit(3)
    for buffer in small:
        expect(buffer, 7)
