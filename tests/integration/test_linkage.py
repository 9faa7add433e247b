"""What the library exports and needs."""

import re
import subprocess

import pytest

from tests.support.build import BUILD, LIBRARY, is_sanitized, option

pytestmark = pytest.mark.skipif(
    is_sanitized() or option("b_coverage"), reason="an instrumented library needs more than libc"
)


def symbols(kind, *arguments):
    listing = subprocess.check_output(["nm", *arguments], text=True)
    names = re.findall(rf"(?m)^[0-9a-f ]+ {kind} (\S+)$", listing)
    assert names
    return set(names)


def unversioned(names):
    return {name.partition("@")[0] for name in names}


def exports():
    return unversioned(symbols(r"\w", "--dynamic", "--defined-only", LIBRARY))


def imports():
    return symbols("U", "--dynamic", "--undefined-only", LIBRARY)


def other_than(pattern, names):
    return [name for name in names if not re.fullmatch(pattern, name)]


def test_only_loader_and_driver_functions_and_our_names_are_exported():
    names = exports() - {"AsyncRT_DeviceContext_createBuffer_async"}
    allowed = r"dl(sym|m?open)|_ZN3c1027reportMemoryUsage\w+|cu[A-Z]\w+|gpushim_\w+"
    assert other_than(allowed, names) == []


def test_the_allocation_functions_and_both_resolvers_are_exported():
    wanted = {"dlsym", "cuGetProcAddress", "cuGetProcAddress_v2", "cuMemAlloc_v2", "cuMemFree_v2"}
    for verb in "Alloc", "AllocFromPool", "Free":
        wanted |= {f"cuMem{verb}Async", f"cuMem{verb}Async_ptsz"}
    assert wanted - exports() == set()


def test_only_glibc_is_linked():
    listing = subprocess.check_output(["readelf", "--dynamic", LIBRARY], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", listing)
    assert needed and other_than(r"lib(c|m|dl|rt|pthread)\.so\.\d+|ld-linux.*", needed) == []


def test_every_import_comes_from_glibc():
    assert other_than(r".*@GLIBC_.*", imports()) == []


def test_nothing_that_ends_the_program_or_writes_to_stdout_is_called():
    # The compiler's unwinder may abort, so only that import is judged by our own object files.
    own = symbols("U", "--undefined-only", *BUILD.glob(f"{LIBRARY.name}.p/*.o"))
    forbidden = r"abort|_?exit|_Exit|__assert_fail|(__)?v?printf(_chk)?|puts|putchar|stdout"
    calls = own | (unversioned(imports()) - {"abort"})
    assert [name for name in calls if re.fullmatch(forbidden, name)] == []
