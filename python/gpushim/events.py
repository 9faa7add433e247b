"""Streams the events of a file in the Trace Event Format, however it was saved, as far as it goes.

No more than one event is held at a time, and that within EVENT_BYTES_MAX and DEPTH_MAX.
"""

from __future__ import annotations

import codecs
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import chain
from typing import Any

import ijson  # type: ignore[import-untyped]

EVENTS_MAX = 10_000_000
BYTES_MAX = 8 << 30
"""Of the unpacked text."""
EVENT_BYTES_MAX = 1 << 20
DEPTH_MAX = 32
PART = 1 << 14

_Tokens = Iterator[tuple[str, Any]]
_BAD_JSON = (ijson.JSONError, ValueError, ArithmeticError, SystemError)
_OPENING = frozenset(("start_map", "start_array"))


class PastLimit(Exception):
    """The message says what the file has too much of, and what to do."""

    def __init__(self, what: str) -> None:
        super().__init__(f"has {what}; record a shorter run, or lower GPUSHIM_TRACE_MAX")


class BrokenJson(Exception):
    """The rest of the file cannot be read. A file that only stops early does not raise this."""


def _parts(file: BufferedReader) -> Iterator[bytes]:
    """The text, unpacked and as UTF-8."""
    source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    size = 0
    try:
        encoding = json.detect_encoding(source.peek(4)[:4])
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        while part := source.read1(PART):
            size += len(part)
            if size > BYTES_MAX:
                raise PastLimit(f"more than {BYTES_MAX >> 30} GiB of text")
            if text := decoder.decode(part):
                yield text.encode()
    except EOFError:
        return
    except (zlib.error, gzip.BadGzipFile) as error:
        raise BrokenJson from error


def check_count(count: int) -> None:
    if count > EVENTS_MAX:
        raise PastLimit(f"more than {EVENTS_MAX:,} events")


def check_length(file: BufferedReader) -> None:
    """Refuses too long a file in a small share of the time that parsing it would take."""
    count = 0
    with suppress(BrokenJson):
        for part in _parts(file):
            count += part.count(b'"ph"')
            check_count(count)


def _value(tokens: _Tokens, kind: str, value: Any, depth: int = 0) -> Any:
    """The value that begins with this token. ijson's own builder has no bound on the depth."""
    if depth > DEPTH_MAX:
        raise BrokenJson
    if kind == "start_map":
        members: dict[str, Any] = {}
        while (key := next(tokens)[1]) is not None:
            kind, value = next(tokens)
            members[key] = _value(tokens, kind, value, depth + 1) if kind in _OPENING else value
        return members
    if kind == "start_array":
        return list(_items(tokens, depth + 1))
    return value


def _items(tokens: _Tokens, depth: int = 0) -> Iterator[Any]:
    for kind, value in tokens:
        if kind == "end_array":
            return
        yield _value(tokens, kind, value, depth)


def _events(tokens: _Tokens) -> Iterator[Any]:
    """Those of an array, of an object's "traceEvents", or of a row of objects."""
    for kind, _ in tokens:
        if kind == "start_array":
            yield from _items(tokens)
        elif kind == "start_map":
            members, is_event = {}, True
            while (key := next(tokens)[1]) is not None:
                kind, value = next(tokens)
                if (key, kind) == ("traceEvents", "start_array"):
                    is_event = False
                    yield from _items(tokens)
                else:
                    members[key] = _value(tokens, kind, value)
            if is_event:
                yield members
        else:
            raise BrokenJson


def read_events(file: BufferedReader, on_part: Callable[[], None]) -> Iterator[Any]:
    """Fractions come as Decimal: with floats, the parser would refuse integers from 2**63 on."""
    since_event = 0

    def batches() -> Iterator[list[tuple[str, Any]]]:
        nonlocal since_event
        tokens = ijson.sendable_list()
        parser = ijson.basic_parse_coro(tokens, multiple_values=True)
        try:
            for part in _parts(file):
                if since_event > EVENT_BYTES_MAX:
                    raise BrokenJson
                since_event += len(part)
                on_part()
                try:
                    parser.send(part)
                except _BAD_JSON as error:
                    # A number that Python refuses is a SystemError, and leaves half a token.
                    yield tokens[:-1] if isinstance(error, SystemError) else tokens
                    raise BrokenJson from error
                yield tokens
                tokens.clear()
        finally:
            with suppress(*_BAD_JSON):
                parser.close()
        raise EOFError

    with suppress(EOFError):
        for event in _events(chain.from_iterable(batches())):
            since_event = 0
            yield event
