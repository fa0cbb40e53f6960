"""The lines of values in a bench program's output. They stay text until there are enough to convert by the column."""

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.formats.hipblaslt.columns import (
    INDICES,
    PROBLEM_KEYS,
    RATES,
    SIZE_KEYS,
    TIMES,
    add_results,
    kind_columns,
    known_key,
    size_columns,
    with_strides,
)
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import Sheet, distinct, each, index_of, key_of, trimmed
from gemmlab.formats.source import split
from gemmlab.gemm.table import FIRST_CHOICE, KERNEL_NAME, SOLUTION_INDEX, WINNER

_TUPLE = re.compile(r"\([^()]*\)")
_SAMPLED = 3  # hipblaslt-perf's last names, each of which stands over sample_num values


class Layout:
    """A header. Its front columns name the problem and repeat for every solution; its tail holds the results."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.keys = names, [known_key(key_of(name)) for name in names]
        self.width = 1 + max(at for at, key in enumerate(self.keys) if key in PROBLEM_KEYS)
        self._m = self.keys.index("m")
        self._plain = re.compile(rf"[^,:\x1b]*,{'[^,]*,' * (self._m - 1)} *\d+ *," if self._m else r" *\d+ *,").match
        self.results = len(names) - self.width
        self.sizes = [at for at, key in enumerate(self.keys) if key in SIZE_KEYS]
        timings = (*RATES, *TIMES, "hipblaslt_gb/s")
        self.only_timings = self.results > 0 and set(self.keys) <= {*PROBLEM_KEYS, *timings}
        self._kind = itemgetter(*(at for at in range(self.width) if at not in self.sizes))

    def kinds(self, fronts: Sequence[str]) -> NDArray[np.intp]:
        """Equal numbers for fronts that differ only in their sizes. Most logs have long runs of one kind."""
        cells = (r"[^,\n]*+" if at in self.sizes else re.escape(cell) for at, cell in enumerate(fronts[0].split(",")))
        if re.fullmatch(f"(?:{','.join(cells)}\n)*+", "\n".join(fronts) + "\n"):
            return np.zeros(len(fronts), np.intp)
        return distinct(self._kind(front.split(",")) for front in fronts)[1]

    def divide(self, line: str) -> tuple[str, str] | None:
        """The front and the tail of a plain line of values. The tail starts with its comma."""
        if line.count(",") + 1 != len(self.names) or '"' in line or "[" in line or "\x1b" in line:
            return None
        front = line.rsplit(",", self.results)[0]
        return (front, line[len(front) :]) if self._plain(line) else None

    def divide_slowly(self, line: str) -> list[tuple[str, str]]:
        """The same for tuples, quotes, padding and hipblaslt-perf's samples, each of which is a record."""
        line = _TUPLE.sub(lambda group: group[0].replace(",", ":"), line)
        rows = [cells := trimmed([cell.replace(",", ":") for cell in split(line)], len(self.names))]
        if "sample_num" in self.keys and len(cells) > len(self.names):
            samples, first = cells[self.keys.index("sample_num")].strip(), len(self.names) - _SAMPLED
            count = (len(cells) - first) // _SAMPLED
            if samples == str(count) and len(cells) == first + _SAMPLED * count:
                rows = [cells[:first] + cells[first + sample :: count] for sample in range(count)]
        if len(rows[0]) != len(self.names) or not re.match(r"\s*[-(\d]", rows[0][self._m]):
            return []
        return [(",".join(row[: self.width]), ",".join(["", *row[self.width :]])) for row in rows]


class Identity(NamedTuple):
    """What the lines under a record say."""

    solution_index: int | None = None
    solution_name: str | None = None
    kernel_name: str | None = None


class Setting(NamedTuple):
    layout: Layout
    device: str | None
    heuristic: bool


class Record(NamedTuple):
    """The parser holds most records as plain tuples of these fields, which are made several times faster."""

    line: int
    setting: Setting
    front: str
    tail: str
    position: int | None
    identity: Identity = Identity()
    winner: bool = False

    def repeats(self, other: "Record") -> bool:
        if self.position is None or other.position is None:
            return self.tail.startswith(other.tail) and self.front.strip() == other.front.strip()
        if self.position != other.position:
            return False
        return self.front == other.front or all(self.cell(key) == other.cell(key) for key in "mnk")

    def cell(self, *keys: str) -> str:
        cells, known = (self.front + self.tail).split(","), self.setting.layout.keys
        return next((cells[known.index(key)].strip() for key in keys if key in known), "")

    def stated_index(self) -> int | None:
        return index_of(self.cell(*INDICES))

    def is_cut_short(self) -> bool:
        """Whether the time at the end of the line is only the first digits of the time that its rate implies."""
        try:
            m, n, k, batch = (float(self.cell(key) or 1) for key in ("m", "n", "k", "batch_count"))
            implied, written = 2 * m * n * k * batch / float(self.cell(*RATES)) / 1e3, self.cell(*TIMES)
            wrong = not written or float(written) < 0.99 * implied
        except (ValueError, ZeroDivisionError):
            return False
        return self.setting.layout.keys[-1] in TIMES and f"{implied:g}".startswith(written) and wrong


def to_frame(records: Sequence[tuple[Any, ...]], report: Report) -> pd.DataFrame:
    """Records in their order, whatever their headers."""
    settings, places = _shared(list(map(itemgetter(1), records)))
    if len(settings) == 1:
        return _convert(settings[0], records, report)
    frames = []
    for place, setting in enumerate(settings):
        rows = np.flatnonzero(places == place)
        frame = _convert(setting, [records[row] for row in rows.tolist()], report)
        frames.append(frame.set_axis(rows[frame.index]))
    return pd.concat(frames).sort_index()


def _convert(setting: Setting, records: Sequence[tuple[Any, ...]], report: Report) -> pd.DataFrame:
    lines, fronts, tails, positions, identities, winners = (
        list(map(itemgetter(at), records)) for at in (0, *range(2, 7))
    )
    layout = setting.layout
    names = layout.names[layout.width :]
    cells = _numbers(tails, range(1, len(names) + 1)) if layout.only_timings else None
    cells = np.array("".join(tails).split(",")[1:], object) if cells is None else cells
    # A result that stands among the problem's columns makes every front distinct, and is read from there.
    if early := [at for at, key in enumerate(layout.keys[: layout.width]) if key not in PROBLEM_KEYS]:
        among = np.array(",".join(fronts).split(","), object).reshape(len(records), -1)[:, early]
        names, cells = (
            [*(layout.names[at] for at in early), *names],
            np.hstack([among, cells.reshape(len(records), len(names))]),
        )
    results = Sheet(names, cells, lines, report)
    columns = _problems(layout, fronts, results)
    add_results(results, columns)

    known, places = _shared(identities)
    index, name, kernel = (np.array(field, object) for field in zip(*known, strict=True))
    stated = columns[SOLUTION_INDEX]
    columns[SOLUTION_INDEX] = np.where(np.isnan(stated), index.astype(float)[places], stated)
    given = {
        "solution": name[places],
        KERNEL_NAME: kernel[places],
        "device": np.full(len(records), setting.device, object),
    }
    columns |= {
        key: np.where(columns[key], columns[key], cells) if key in columns else cells for key, cells in given.items()
    }
    if "splitK" in columns or "wgm" in columns or not name.all():
        tunables = [columns.get(name, [None] * len(records)) for name in ("splitK", "wgm")]
        indices = np.nan_to_num(columns[SOLUTION_INDEX], nan=-1).tolist()
        columns["solution"] = each(_solution, columns["solution"], columns[KERNEL_NAME], indices, *tunables)

    # These files list only winners.
    chosen = (
        "gcnarchname" in results or "winner_idx" in results or ("input_type" in layout.keys and "us" not in results)
    )
    position = results.numbers("winner_idx") if chosen else np.array(positions, float)
    unranked = np.isnan(position) & (np.nan_to_num(stated) == 0) & (not chosen)
    columns[WINNER] = np.array(winners, bool) | chosen
    columns[FIRST_CHOICE] = ((position == 0) | unranked) & setting.heuristic
    gaps = ~(np.abs(position) < 2**31)
    whole = pd.arrays.IntegerArray(np.floor(np.where(gaps, 0, position)).astype(np.int64), gaps)
    return results.frame(columns | results.readings({"position": whole}))


def _problems(layout: Layout, fronts: Sequence[str], results: Sheet) -> dict[str, Any]:
    """Sizes are converted once for each problem, and its other columns once for each of their combinations."""
    unique, problem = _shared(fronts)
    cells: Any = _numbers(unique, layout.sizes)
    cells = [itemgetter(*layout.sizes)(front.split(",")) for front in unique] if cells is None else cells
    sizes = Sheet([layout.names[at] for at in layout.sizes], cells, range(len(unique)), results.report)
    kind = layout.kinds(unique)
    examples = [unique[at].split(",") for at in np.unique(kind, return_index=True)[1].tolist()]
    kinds = Sheet(layout.names[: layout.width], examples, range(len(examples)), results.report)
    columns = size_columns(sizes) | {name: values[kind] for name, values in kind_columns(kinds).items()}
    for sheet, places in ((sizes, problem), (kinds, kind[problem])):
        for row in np.flatnonzero(np.isin(places, list(sheet.faults))).tolist():
            results.faults.setdefault(row, sheet.faults[places[row]])
    return {name: values[problem] for name, values in with_strides(columns, sizes).items()}


def _shared(values: Sequence[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """As `distinct`, for values of which many are the same object."""
    places = pd.factorize(np.fromiter(map(id, values), np.intp, len(values)))[0]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(places), prepend=-1))
    found, merged = distinct(map(values.__getitem__, firsts.tolist()))
    return found, merged[places]


def _numbers(lines: Sequence[str], columns: Sequence[int]) -> NDArray[np.float64] | None:
    """Some columns of lines, if all their cells are numbers."""
    try:
        return np.loadtxt(lines, delimiter=",", comments=None, usecols=columns, ndmin=2)
    except ValueError:
        return None


def _solution(name: str | None, kernel: str | None, index: float, split_k: Any, wgm: Any) -> str | None:
    """A position identifies nothing beyond its own problem, so a record with no name and no index stays nameless."""
    base = name or (f"{index:.0f}" if index != -1 else kernel)
    return base and base + (f" splitK={split_k}" if split_k else "") + (f" wgm={wgm}" if wgm else "")
