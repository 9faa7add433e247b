"""Holds the rows of shim/driver/entry_points.h to the driver's headers.

A row must agree with its own symbol's prototype in cuda.h, and with a version of the function in
cudaTypedefs.h. It may have a pointer to void for any pointer, and an int for an enumeration. The
compiler decides which types are the same. Rows that are newer than the headers are skipped.
"""

import re
import subprocess

from tests.support.build import ROOT, compiler, cuda_headers

# The first macro makes cuda.h declare the old versions and both twins.
PRELUDE = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
"""
IS_POINTER = "#define IS_POINTER(type) (__builtin_classify_type(*(type *)0) == 5)\n"
ROWS = """
#include "shim/driver/entry_points.h"
#define ROW(symbol, parameters) @ #symbol parameters
ENTRY_POINTS(ROW, ROW)
"""


def compile_text(option, text):
    command = [*compiler(), *option.split(), "-I", ROOT, "-isystem", cuda_headers(), "-xc", "-"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def split(parameters):
    return [part.strip() for part in parameters.split(",") if part.strip() != "void"]


def same_parameter(ours, theirs):
    """A constant expression. `theirs` may include a name, so it stays in a parameter list."""
    bare = re.sub(r"(?<=[\s*])(?!(?:int|long)$)\w+$", "", theirs)
    if re.fullmatch(r"(const )?void \*", ours):
        return f"IS_POINTER({bare})"
    if ours == "void **":
        return f"IS_POINTER(__typeof__(*({bare})0))"
    if ours == "int" and bare.startswith("CU"):
        return f"(sizeof({bare}) == sizeof(int))"
    return f"__builtin_types_compatible_p(void({ours}), void({theirs}))"


def same_parameters(ours, theirs):
    if len(ours) != len(theirs):
        return "0"
    return " && ".join(map(same_parameter, ours, theirs)) or "1"


def test_each_row_agrees_with_the_headers():
    declarations = compile_text("-E -P", PRELUDE)
    prototypes = dict(re.findall(r"\bCUresult\s+(cu\w+)\s*\(([^()]*)\)\s*;", declarations))
    typedefs = re.findall(
        r"\(\s*\*\s*PFN_(cu\w+?)_v\d{4,}(_pt..)?\s*\)\s*\(([^()]*)\)", declarations
    )
    rows = re.findall(r'@ "(\w+)" \(([^()]*)\)', compile_text("-E -P", ROWS))

    verdicts = []
    for symbol, parameters in rows:
        name, twin = re.fullmatch(r"(\w+?)(?:_v\d)?(_pt..)?", symbol).groups("")
        ours = split(parameters)
        if symbol in prototypes:
            versions = [split(row[2]) for row in typedefs if row[:2] == (name, twin)]
            in_typedefs = " || ".join(f"({same_parameters(ours, one)})" for one in versions) or "1"
            in_header = same_parameters(ours, split(prototypes[symbol]))
            verdicts.append(f"const int verdict_{symbol} = 7 + (({in_header}) && ({in_typedefs}));")

    assembly = compile_text("-S -w -o -", PRELUDE + IS_POINTER + "\n".join(verdicts))
    agreed = set(re.findall(r"^verdict_(\w+):.*\n\s*\.\w+\s+8\b", assembly, re.MULTILINE))

    assert len(verdicts) > len(rows) * 0.8 > 0, "the headers lack many rows"
    assert [symbol for symbol, _ in rows if symbol in prototypes and symbol not in agreed] == []
