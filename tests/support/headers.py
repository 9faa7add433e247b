"""Reads the driver's headers, and the table of entry points, through the compiler."""

import re
import subprocess
from functools import cache

from tests.support.build import ROOT, compiler

# The first macro makes cuda.h declare the old versions and both twins.
PRELUDE = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
"""


@cache
def fetched(age):
    """The folder of the "oldest" or "newest" headers."""
    return subprocess.check_output([ROOT / "scripts/cuda-headers", f"--{age}"], text=True).strip()


def compile_text(headers, options, text):
    command = [*compiler(), *options.split(), "-I", ROOT, "-isystem", headers, "-xc", "-"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def prototypes(headers):
    """The parameters of each function, by its symbol."""
    declarations = compile_text(headers, "-E -P", PRELUDE)
    return dict(re.findall(r"\bCUresult\s+(cu\w+)\s*\(([^()]*)\)\s*;", declarations))


def rows(headers, lists="ENTRY_POINTS(ROW, ROW)"):
    """The same for the rows in some lists of the table."""
    text = f"""
#include "shim/driver/entry_points.h"
#define ROW(symbol, parameters) @ #symbol parameters
{lists}
"""
    return dict(re.findall(r'@ "(\w+)" \(([^()]*)\)', compile_text(headers, "-E -P", text)))
