"""The report of Triton's `perf_report`, saved or printed: sizes, and then a column for each series."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from gemmlab.formats.sheet import Sheet, sheets
from gemmlab.formats.source import UNITS, Source, join, unit_of

_SERIES = re.compile(r"(.+?)(-min|-max)?(?:\s*\(([^()]*)\))?(-min|-max)?")
_PRINTED_HEADER = re.compile(r"^ +[MNK](?: {2,}\S+(?: \S+)*)+ *\n *\d+ +\d", re.M)
_SIZES = {"m", "n", "k", "b", "batch"}


def matches(keys: list[str]) -> bool:
    named = [key for key in keys if key not in ("", "unnamed:_0")]
    return not _SIZES.issuperset(named) and (named[0] in ("m", "n", "k") or set(named) >= set("mnk"))


def recognises(head: str) -> bool:
    return bool(_PRINTED_HEADER.search(head))


def read(source: Source) -> Iterator[pd.DataFrame]:
    printed = recognises(source.head)
    lines = _as_csv(source.raw_lines()) if printed else source.lines()
    for sheet in sheets(source, matches, lines=lines, is_row=lambda line: not printed or "," in line):
        sizes, series = _sizes(sheet, source), _series(sheet, source)
        frames = []
        for at, (name, unit) in series.items():
            column, factor = UNITS[unit]
            frames.append(pd.DataFrame(sizes | {"solution": name, column: sheet.timing(at) * factor}))
        table = pd.concat(frames).sort_index(kind="stable")
        yield table[table.index.isin(sheet.kept())]


def _as_csv(lines: Iterable[str]) -> Iterator[str]:
    """pandas prints a row number first, and at least two spaces between names."""
    for line in lines:
        if re.match(r"\s*\d+\s+\d", line):
            yield join(line.split()[1:])
        else:
            yield join(re.split(r"\s{2,}", line.strip())) if re.match(r" +[MNK]  ", line) else line.replace(",", " ")


def _series(sheet: Sheet, source: Source) -> dict[int, tuple[str, str]]:
    """The name and unit of each series, by its place."""
    series = {}
    for name, at in sheet.others(_SIZES).items():
        parts = _SERIES.fullmatch(name)
        if not parts or parts[2] or parts[4]:  # the ends of a series' range
            continue
        stated = unit_of(parts[3] or "")
        if unit := stated or source.options.unit:
            series[at] = (parts[1] if stated else name, unit)
        else:
            source.report.note(f"column {name!r} is in no unit of time or of FLOPS, and is left out.", warn=True)
    if not series:
        raise source.error(
            f"if it is a Triton report, it needs the unit of its series: pass unit= one of {', '.join(UNITS)}. "
            "Otherwise name its columns, as in columns={'m': 'Rows', 'ms': 'Elapsed'}."
        )
    return series


def _sizes(sheet: Sheet, source: Source) -> dict[str, np.ndarray]:
    row_major = source.options.row_major is not False
    theirs = dict(zip("mnk", "nmk" if row_major else "mnk", strict=True))
    sizes = {ours: sheet.counts(key, required=True) for ours, key in theirs.items() if key in sheet}
    absent = [ours for ours in theirs if ours not in sizes and ours not in source.options.defaults]
    if len(sizes) == 1 and len(absent) == 2:  # Triton saves only the first of several names that share one value
        example = ", ".join(f"{name!r}: 4096" for name in absent)
        source.report.note(f"it has one size, taken as a cube. If not, pass defaults={{{example}}}.", warn=True)
        sizes |= dict.fromkeys(absent, *sizes.values())
    return sizes | {"batch": sheet.counts("b", "batch")}
