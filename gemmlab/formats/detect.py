"""Format detection, by a file's content."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.errors import FormatError
from gemmlab.files import PathLike, head_of, open_text
from gemmlab.formats import aiter, cutlass, kernel_tuner, own_csv, plain_csv, triton, tunableop
from gemmlab.formats.assemble import assemble
from gemmlab.formats.hipblaslt import bench as hipblaslt_bench
from gemmlab.formats.hipblaslt import calls
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import key_of
from gemmlab.formats.source import MAX_COLUMNS, Options, Source, delimiter_of, split
from gemmlab.formats.tensile import results as tensile


class Format(NamedTuple):
    name: str
    read: Callable[[Source], Iterator[pd.DataFrame]]
    header: Callable[[list[str]], bool] | None = None  # given the keys of one line's cells
    text: Callable[[str], bool] | None = None  # given the head of the file


_PLAIN = Format("CSV with m, n and k", plain_csv.read, plain_csv.matches)
_TRITON = Format("Triton report", triton.read, triton.matches, triton.recognises)
# The more particular come first. A log of results may also echo its commands.
FORMATS = (
    Format("Kernel Tuner cache", kernel_tuner.read, text=kernel_tuner.recognises),
    Format("Tensile library logic", tensile.read_logic, text=tensile.recognises_logic),
    Format("gemmlab CSV", own_csv.read, own_csv.matches),
    Format("Tensile results CSV", tensile.read_csv, tensile.matches_csv),
    Format("Tensile CSV of a run without a GPU", tensile.read_untimed_csv, tensile.matches_untimed_csv),
    Format("Tensile client log", tensile.read_log, tensile.matches_log),
    Format("CUTLASS profiler", cutlass.read, cutlass.matches),
    Format("PyTorch TunableOp", tunableop.read, tunableop.matches),
    Format("rocblas-bench", hipblaslt_bench.read, hipblaslt_bench.matches_rocblas),
    Format("rocblas-gemm-tune", hipblaslt_bench.read, hipblaslt_bench.matches_gemm_tune),
    Format("hipblaslt-bench", hipblaslt_bench.read, hipblaslt_bench.matches),
    Format("AITER", aiter.read, aiter.matches),
    _PLAIN,
    Format("PyTorch TunableOp", tunableop.read, text=tunableop.is_rearranged),  # only to say what is wrong
    Format("hipblaslt-bench --yaml problems", calls.read_yaml, text=calls.recognises_yaml),
    Format("hipBLASLt call log", calls.read_log, text=calls.recognises_log),
    _TRITON,
)
_TOP = 50  # lines in which any header is looked for; further down, only a line with one of these words is
_TELLING = re.compile(r"trans.?a|size.?i|problem.?sizes|tunableop|disposition|blas(lt)?.gflops|\[(overhead|amax)")
_TELLING_LENGTH = 1 << 16  # of a line; a header says what it is long before that
_LIBRARY = re.compile(r"^library:\s*\{?\s*(#.*\s*)*(target|device|winners|kernels):", re.MULTILINE)


def is_library(path: PathLike) -> bool:
    return bool(_LIBRARY.search(head_of(path)))


def known_formats() -> str:
    names = "; ".join(dict.fromkeys(each.name for each in FORMATS))
    return (
        f"The formats are: {names}. The hipBLASLt tuning file and hipblaslt-perf's CSV count as hipblaslt-bench. "
        "For another CSV, name its columns, as in columns={'m': 'Rows', 'ms': 'Time'}."
    )


def read_source(
    file: Any, report: Report, options: Options, count: Callable[[int], None] | None = None
) -> pd.DataFrame:
    """The table of one path or open file. `count` hears the length of each piece that is read."""
    report.roles = {key_of(str(name)): role for name, role in options.roles.items()}
    with open_text(file, count=count) as stream:
        source = Source(stream, report, options)
        table = assemble(detect(source).read(source), options.defaults, report)
    if table.empty and not report.overhead:
        reasons = "".join(f"\n  {each}" for each in report.unused[:5])
        raise source.error(f"it has the format {report.format!r}, but no usable row.{reasons}")
    return table


def detect(source: Source) -> Format:
    """Also tells the source its delimiter and its format."""
    if not source.head.strip():
        raise FormatError(f"{source.name} is empty.\n{known_formats()}")
    if tensile.recognises_config(source.head):
        raise source.error("it is a Tensile tuning config, which has no results. Open it with gl.read_config.")
    if _LIBRARY.search(source.head):
        raise source.error(
            "it is a gemmlab library. Open it with gl.Library.load, or give it to `gemmlab tune --pool`."
        )
    named = _TRITON if triton.is_meant(source.options, source.head) else _PLAIN
    if source.options.columns and not (named is _TRITON and triton.recognises(source.head)):
        plain_csv.find_header(source)
    while not (found := named if source.options.columns else _match(source)):
        if "\0" in source.head[:4096] or not source.look_further():
            failure = re.search(r"^.*\berror\b.*$", source.head[-4096:], re.I | re.M)
            hint = f" It says {failure[0].strip()[:100]!r}." if failure else ""
            raise FormatError(f"{source.name} has no results in a format that gemmlab knows.{hint}\n{known_formats()}")
    source.report.format = found.name
    return found


def _match(source: Source) -> Format | None:
    lines = list(dict.fromkeys(source.head.lower().split("\n")))
    lines = [line[:_TELLING_LENGTH] for line in lines]
    lines[_TOP:] = [line for line in lines[_TOP:] if _TELLING.search(line)][:1000]
    rows = [(mark := delimiter_of(line), [key_of(cell) for cell in split(line, mark)[:MAX_COLUMNS]]) for line in lines]
    for form in FORMATS:
        if form.text and form.text(source.head):
            return form
        for delimiter, keys in rows if form.header else ():
            if form.header and form.header(keys):
                source.delimiter = delimiter
                return form
    return None
