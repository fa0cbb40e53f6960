"""Which format a file has, told from its content."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd

from gemmlab.errors import FormatError
from gemmlab.formats import hipblaslt_bench
from gemmlab.formats.dialect import delimiter_of, split
from gemmlab.formats.sheet import key_of
from gemmlab.formats.source import Source


class Format(NamedTuple):
    name: str
    matches: Callable[[list[str]], bool]  # given the keys of one line's cells
    read: Callable[[Source], Iterator[pd.DataFrame]]


FORMATS = (Format("hipblaslt-bench", hipblaslt_bench.matches, hipblaslt_bench.read),)
_TOP = 50  # lines in which any header is looked for; further down, only a line with one of these words is
_TELLING = re.compile(r"transa|sizei|problem.sizes|tunableop|disposition|blas(lt)?.(bench|gflops)|\[(overhead|amax)")


def known_formats() -> str:
    return f"The formats are: {', '.join(each.name for each in FORMATS)}."


def detect(source: Source) -> Format:
    """Also tells the source its delimiter and its format."""
    if not source.head.strip():
        raise FormatError(f"{source.name} is empty.\n{known_formats()}")
    while not (found := _match(source)):
        if "\0" in source.head[:4096] or not source.look_further():
            raise FormatError(f"{source.name} has no format that gemmlab knows.\n{known_formats()}")
    source.report.format = found.name
    return found


def _match(source: Source) -> Format | None:
    lines = list(dict.fromkeys(source.head.lower().split("\n")))
    lines[_TOP:] = filter(_TELLING.search, lines[_TOP:])
    rows = [(mark := delimiter_of(line), [key_of(cell) for cell in split(line, mark)]) for line in lines]
    for form in FORMATS:
        for delimiter, keys in rows:
            if form.matches(keys):
                source.delimiter = delimiter
                return form
    return None
