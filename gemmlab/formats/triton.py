"""The report of Triton's `perf_report`, saved or printed: the arguments, and then a column for each series."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import pandas as pd

from gemmlab.errors import unknown
from gemmlab.formats.dtypes import our_type
from gemmlab.formats.roles import OF_PROBLEM, WORK, announce, extended, how_to_say, is_measured, settings
from gemmlab.formats.sheet import Sheet, key_of, parameter_name, sheets, spaced
from gemmlab.formats.source import UNITS, Options, Source, unit_of
from gemmlab.gemm.table import PROBLEM_DETAIL

_SERIES = re.compile(r"(.+?)(-min|-max)?(?:\s*\(([^()]*)\))?(-min|-max)?")
_PRINTED = re.compile(  # a header over a numbered row, with a size in it or a title above it
    r"(?:^(?= )(?:.* )?[MNK](?: .*)?|:[ \t]*\n +[a-z_]\w* +\S.*)\n *\d+ +\S+ +\S", re.M | re.I
)
_ROW = re.compile(r" *\d+ +\S")
_SIZES = {"m", "n", "k", "b", "batch"}
_BATCHES = ("b", "batch", "batch_count", "batch_size")
_TOKENS = re.compile(r"batch(_size)?|bs|(n|num)?_?tokens?(_num)?|seq_?len|size")  # the one size that a benchmark varies
_LAUNCH = re.compile(r"(block|tile|group)(_size)?_[mnk]|(num_)?(warps|stages|ctas)|split_?k")
_ARGUMENT = re.compile(r"[a-z]|(n|num)_\w+|\w+_(size|dim|len|count)|bits|heads|experts|groups|rank")
_LIBRARY = re.compile(r"blas|triton|torch|cutlass|aiter|cuda|gemm|kernel|baseline|ours|(fp|bf|int)\d")
_OTHER_UNIT = re.compile(r"[kmgt]i?b(/s|ps)?|%|[x×]|speed.?up|bytes|w(atts)?", re.I)
_DERIVED = re.compile(r"diff|speed_?up.*|ratio")


def matches(keys: list[str]) -> bool:
    named = [key for key in keys if key not in ("", "unnamed:_0")]
    if _SIZES.issuperset(named):
        return False
    return named[0] in ("m", "n", "k") or set(named) >= set("mnk") or bool(named[1:] and _TOKENS.fullmatch(named[0]))


def recognises(head: str) -> bool:
    return bool(_PRINTED.search(head))


def is_meant(options: Options, head: str) -> bool:
    """Whether `columns` names the sizes of a report, and not the columns of a plain CSV."""
    return {*"mnk", "batch"}.issuperset(options.columns or ()) and bool(options.unit or recognises(head))


def read(source: Source) -> Iterator[pd.DataFrame]:
    named = set(map(key_of, map(str, (source.options.columns or {}).values())))
    if recognises(source.head):
        tables = list(_printed(source))
    else:  # Triton names the file after the title
        found = sheets(source, lambda keys: matches(keys) or not named.isdisjoint(keys))
        tables = [(PurePath(source.name).stem, sheet) for sheet in found]
    several = len({title for title, _ in tables}) > 1
    for title, sheet in tables:
        sizes, used = _sizes(sheet, source)
        columns, series = _arguments(sheet, used, source)
        if several:
            columns[PROBLEM_DETAIL] = extended([title] * len(sheet), columns.get(PROBLEM_DETAIL, [None] * len(sheet)))
        else:
            columns[OF_PROBLEM] = title and f"title={title}"
        launch, frames = columns.pop("solution", [None] * len(sheet)), []
        for at, (name, unit) in series.items():
            column, factor = UNITS[unit]
            result = {"solution": extended([name] * len(sheet), launch), column: sheet.timing(at) * factor}
            frames.append(pd.DataFrame(sizes | columns | result, index=pd.RangeIndex(len(sheet))))
        table = pd.concat(frames).sort_index(kind="stable")
        yield table[table.index.isin(sheet.kept())]


@dataclass
class _Printed:
    title: str | None
    names: list[str] = field(default_factory=list)
    rows: dict[str, tuple[int, list[str]]] = field(default_factory=dict)  # by pandas' number, with their lines


def _printed(source: Source) -> Iterator[tuple[str | None, Sheet]]:
    """pandas numbers the rows, folds a wide table at a backslash, and puts dots for what it leaves out."""
    tables: list[_Printed] = []
    above, header, folded, within = "", "", False, False
    for number, line in enumerate(map(spaced, source.raw_lines()), 1):
        if not line.strip():
            continue
        if not _ROW.match(line) or not (within or header.startswith(" ")):
            if re.match(r"\.\.+ +\.\.", line):
                source.report.leave_out(number, "pandas printed dots for some rows; read the saved CSV instead")
            else:
                above, header, within = header, line, False
            continue
        row, *cells = line.removesuffix("\\").split()
        if not within:
            if not folded:
                tables.append(_Printed(above.strip()[:-1] if above.rstrip().endswith(":") else None))
            tables[-1].names += _names(header, line)
            folded, within = header.rstrip().endswith("\\") or line.endswith("\\"), True
        while row in tables[-1].rows and len(tables[-1].rows[row][1]) + len(cells) > len(tables[-1].names):
            row += "'"
        tables[-1].rows.setdefault(row, (number, []))[1].extend(cells)
    for table in tables:
        source.check_width(width := len(table.names))
        for number, cells in table.rows.values():
            if len(cells) != width:
                source.report.leave_out(number, f"{len(cells)} values under {width} names", " ".join(cells))
        whole = {number: cells for number, cells in table.rows.values() if len(cells) == width}
        sheet = Sheet(table.names, list(whole.values()), list(whole), source.report)
        if len(tables) == 1 or matches(sheet.keys) or source.options.columns:
            yield table.title, sheet
        else:
            source.report.leave_out(
                min(whole, default=None), "this table has no column of sizes", " ".join(sheet.names)
            )


def _names(header: str, row: str) -> list[str]:
    """A name may hold a space, and only one may part it from the next. Then it is known by ending above its values."""
    header, ends = header.rstrip(" \\"), [cell.end() for cell in re.finditer(r"[^\s\\]+", row)]
    for names in (re.split(r"\s{2,}", header.strip()), header.split()):
        if len(names) == len(ends) - 1:
            return names
    if len(header) != ends[-1]:
        return re.split(r"\s{2,}", header.strip())
    return [header[start:end].strip() for start, end in pairwise(ends)]


def _sizes(sheet: Sheet, source: Source) -> tuple[dict[str, Any], list[str]]:
    """The table's sizes, and the keys of the columns that give them."""
    row_major, stated = source.options.row_major is not False, source.options.columns or {}
    keys = {ours: key for ours, key in zip("mnk", "nmk" if row_major else "mnk", strict=True) if key in sheet}
    for ours, name in stated.items():
        if key_of(str(name)) not in sheet:
            raise source.error(unknown("column", name, sheet.names))
        keys = {size: key for size, key in keys.items() if key != key_of(str(name))} | {ours: key_of(str(name))}
    absent = [ours for ours in "mnk" if ours not in keys and ours not in source.options.defaults]
    free = [sheet.keys[at] for at in sheet.others(keys.values()).values() if not source.report.role_of(sheet.keys[at])]
    if len(absent) == 1 and (tokens := next(filter(_TOKENS.fullmatch, free), None)):
        keys[absent[0]] = tokens
        source.report.note(
            f"column {tokens!r} is taken for {absent[0]}, the one size that is missing. "
            f"Pass columns={{{absent[0]!r}: {tokens!r}}} to confirm that.",
            warn=True,
        )
    elif len(keys) == 1 and len(absent) == 2:  # Triton saves only the first of several names that share one value
        example = ", ".join(f"{name!r}: 4096" for name in absent)
        source.report.note(f"it has one size, taken as a cube. If not, pass defaults={{{example}}}.", warn=True)
        keys |= dict.fromkeys(absent, *keys.values())
    elif absent and not keys:
        first = (free or sheet.keys)[0]
        raise source.error(
            f"it has no column M, N or K. If {first!r} counts tokens, pass columns={{'n': {first!r}}} and the weight's "
            "sizes, as in defaults={'m': 4096, 'k': 1024}."
        )
    elif absent:
        source.report.note(f"it does not give {absent[0]}. Pass defaults={{{absent[0]!r}: 4096}}, say.", warn=True)
    if batch := next((key for key in _BATCHES if key in free and key not in keys.values()), None):
        keys.setdefault("batch", batch)
    return {ours: sheet.counts(key, required=ours != "batch") for ours, key in keys.items()}, list(keys.values())


def _arguments(sheet: Sheet, sizes: list[str], source: Source) -> tuple[dict[str, Any], dict[int, tuple[str, str]]]:
    """The columns that the further arguments give, and the name and unit of each series by its place."""
    columns: dict[str, Any] = {}
    series: dict[int, tuple[str, str]] = {}
    last_size = max((sheet.place(key) or 0 for key in sizes), default=0)
    for name, at in sheet.others(sizes).items():
        parts, key, values = _SERIES.fullmatch(spaced(name)), sheet.keys[at], sheet.values(at)
        if name == "...":
            source.report.note("pandas printed dots for some columns. Read the saved CSV instead.", warn=True)
        if not parts or parts[2] or parts[4] or name == "...":  # the ends of a series' range
            continue
        stated, role = unit_of(parts[3] or ""), source.report.role_of(key)
        unit = stated or unit_of(name) or source.options.unit
        early = at < last_size and not is_measured(values) and not _LIBRARY.search(key)
        words = {type(value) for value in values} - {type(None)} == {str} and not _LIBRARY.search(key)
        if not role and not stated and (early or (not series and _is_argument(sheet, at, source))):
            if key in ("dtype", "data_type", "precision"):
                columns["dtype"] = sheet.apply(our_type, key)
                continue
            role = "launch" if _LAUNCH.fullmatch(key) else "problem"
            announce(source.report, name, role.replace("launch", "solution"), warn=False)
        elif not role and (words or not unit or _OTHER_UNIT.fullmatch(parts[3] or "") or _DERIVED.fullmatch(key)):
            source.report.note(f"column {name!r} is in no unit of time or of FLOPS, so it is no solution.", warn=True)
            role = "reading"
        if role in (None, "solution") and unit:
            series[at] = (parts[1] if stated else spaced(name), unit)
            continue
        columns |= {parameter_name(name): values} if role == "launch" else sheet.readings({name: values})
        if role in ("launch", "problem"):
            label = PROBLEM_DETAIL if role == "problem" else "solution"
            columns[label] = extended(columns.get(label), settings({name: values}))
    if not series:
        raise source.error(
            f"if it is a Triton report, it needs the unit of its series: pass unit= one of {', '.join(UNITS)}. "
            "Otherwise name its columns, as in columns={'m': 'Rows', 'ms': 'Elapsed'}."
        )
    return columns, series


def _is_argument(sheet: Sheet, at: int, source: Source) -> bool:
    """Of a column between the sizes and the first series. Arguments are words or whole numbers; timings seldom are."""
    key, later = sheet.keys[at], range(at + 1, len(sheet.keys))
    values = [value for value in sheet.values(at) if value is not None]
    if not later or not values:
        return False
    if all(type(value) in (str, bool) for value in values) and not _LIBRARY.search(key):
        return True
    if any(unit_of(re.sub(r".*\(|\).*", "", sheet.names[place])) for place in later) and not source.options.unit:
        return "(" not in key and not _LIBRARY.search(key)  # every series states its unit
    if is_measured(values):
        return key in ("sparsity", "density")
    if key != "alpha" and any(pattern.fullmatch(key) for pattern in (WORK, _LAUNCH, _ARGUMENT)):
        return True
    if _LIBRARY.search(key) or not source.options.unit:
        return False
    fractions, constant = any(is_measured(sheet.values(place)) for place in later), len(set(values)) == 1 < len(values)
    if fractions or constant:
        powers_of_two = all(type(value) is int and value.bit_count() <= 1 for value in values)
        taken = constant or len(values) > (1 if powers_of_two else 2)
        source.report.note(
            f"column {sheet.names[at]!r} has only whole numbers, so it may be an argument or a series. "
            f"It is taken for {'an argument' if taken else 'a series'}. {how_to_say(sheet.names[at])}",
            warn=True,
        )
        return taken
    return False
