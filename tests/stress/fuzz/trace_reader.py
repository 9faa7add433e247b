"""Any file is read as a trace or refused with TraceError. Takes libFuzzer's options."""

import os
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gpushim"]):
    from gpushim.trace import SAMPLED, TraceError, read_trace

FILE = Path(f"/proc/self/fd/{os.memfd_create('trace')}")


def read(data):
    FILE.write_bytes(data)
    try:
        trace = read_trace(FILE)
    except TraceError as error:
        assert str(FILE) in str(error)
        return
    assert all(isinstance(name, str) for name in trace.libraries)
    for device in trace.devices.values():
        assert len(device.block_times) == len(device.block_changes) == len(device.block_libraries)
        assert all(library < len(trace.libraries) for library in device.block_libraries)
        assert all(0 <= time <= trace.last_time for time in device.block_times)
        assert len(device.samples.rows) % (1 + len(SAMPLED)) == 0


atheris.Setup(sys.argv, read)
atheris.Fuzz()
