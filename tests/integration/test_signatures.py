"""Holds the rows of shim/driver/entry_points.h to the driver's headers.

A row must agree with its own symbol's prototype in cuda.h, and with a version of the function in
cudaTypedefs.h. It may have a pointer to void or to a structure of layouts.h for any pointer, and an
int for an enumeration. The compiler decides which types are the same. Rows that are newer than the
headers are skipped.
"""

import re

import pytest

from tests.support.build import cuda_headers
from tests.support.headers import PRELUDE, compile_text, fetched, prototypes, rows

IS_POINTER = "#define IS_POINTER(type) (__builtin_classify_type(*(type *)0) == 5)\n"


def split(parameters):
    return [part.strip() for part in parameters.split(",") if part.strip() != "void"]


def same_parameter(ours, theirs):
    """A constant expression. `theirs` may include a name, so it stays in a parameter list."""
    bare = re.sub(r"(?<=[\s*])(?!(?:int|long)$)\w+$", "", theirs)
    if re.fullmatch(r"(const )?(void|struct \w+) \*", ours):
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


@pytest.mark.parametrize("age", ["built", "newest"])
def test_each_row_agrees_with_the_headers(age):
    headers = cuda_headers() if age == "built" else fetched(age)
    declarations = compile_text(headers, "-E -P", PRELUDE)
    functions, table = prototypes(headers), rows(headers)
    typedefs = re.findall(
        r"\(\s*\*\s*PFN_(cu\w+?)_v\d{4,}(_pt..)?\s*\)\s*\(([^()]*)\)", declarations
    )

    verdicts = []
    for symbol, parameters in table.items():
        name, twin = re.fullmatch(r"(\w+?)(?:_v\d)?(_pt..)?", symbol).groups("")
        ours = split(parameters)
        if symbol in functions:
            versions = [split(row[2]) for row in typedefs if row[:2] == (name, twin)]
            in_typedefs = " || ".join(f"({same_parameters(ours, one)})" for one in versions) or "1"
            in_header = same_parameters(ours, split(functions[symbol]))
            verdicts.append(f"const int verdict_{symbol} = 7 + (({in_header}) && ({in_typedefs}));")

    assembly = compile_text(headers, "-S -w -o -", PRELUDE + IS_POINTER + "\n".join(verdicts))
    agreed = set(re.findall(r"^verdict_(\w+):.*\n\s*\.\w+\s+8\b", assembly, re.MULTILINE))

    assert len(verdicts) > len(table) * 0.8 > 0, "the headers lack many rows"
    required = table if age == "newest" else table.keys() & functions
    assert [symbol for symbol in required if symbol not in agreed] == []


def test_the_headers_rename_no_row():
    assert rows(fetched("oldest")) == rows(cuda_headers()) == rows(fetched("newest"))
