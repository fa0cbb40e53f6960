"""The reader of hipblaslt-bench's and rocblas-bench's output, the tuning file and hipblaslt-perf's CSV."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.errors import FormatError
from gemmlab.formats.assemble import assemble, in_order
from gemmlab.formats.devices import device_name
from gemmlab.formats.hipblaslt.columns import (
    INDICES,
    PROBLEM_KEYS,
    RATES,
    TIMES,
    TUNING_HEADER,
    add_results,
    known_key,
    problem_columns,
)
from gemmlab.formats.report import MAX_LISTED, Report, attach
from gemmlab.formats.roles import keep_apart
from gemmlab.formats.sheet import Sheet, distinct, each, has, index_of, key_of, spaced, trimmed, value_of
from gemmlab.formats.source import MAX_COLUMNS, Source, split
from gemmlab.gemm.table import FIRST_CHOICE, KERNEL_NAME, SOLUTION_INDEX, WINNER

_TUPLE = re.compile(r"\([^()]*\)")
_SAMPLED = 3  # hipblaslt-perf's last names, each of which stands over sample_num values


class _BenchLayout:
    """A header. Its front columns name the problem and repeat for every solution; its tail holds the results."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.keys = names, [known_key(key_of(name)) for name in names]
        self.width = 1 + max(at for at, key in enumerate(self.keys) if key in PROBLEM_KEYS)
        self._m = self.keys.index("m")
        self._tail = len(names) - self.width
        self._front = "\n"  # the latest one

    def divide(self, line: str) -> tuple[str, str] | None:
        """The front and the tail of a plain line of values. The tail starts with its comma."""
        if line.startswith(self._front):
            tail = line[len(self._front) :]
            if tail.count(",") == self._tail and tail[:1] in "," and '"' not in tail:
                return self._front, tail
        if line.count(",") + 1 != len(self.names) or '"' in line or "[" in line or "\x1b" in line:
            return None
        cells = line.split(",", self._m + 1)
        if not cells[self._m].strip().isdigit() or ":" in cells[0]:
            return None
        self._front = line.rsplit(",", self._tail)[0]
        return self._front, line[len(self._front) :]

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


@dataclass(slots=True)
class _BenchRecord:
    """A line of values, kept as text until there are enough to convert by the column."""

    line: int
    layout: _BenchLayout
    front: str
    tail: str
    position: int | None
    device: str | None
    heuristic: bool
    winner: bool = False
    solution_index: float | None = None
    solution_name: str | None = None
    kernel_name: str | None = None

    def repeats(self, other: "_BenchRecord") -> bool:
        if self.position is None or other.position is None:
            return self.tail.startswith(other.tail) and self.front.strip() == other.front.strip()
        return self.position == other.position and all(self.cell(key) == other.cell(key) for key in "mnk")

    def cell(self, *keys: str) -> str:
        cells = (self.front + self.tail).split(",")
        return next((cells[self.layout.keys.index(key)].strip() for key in keys if key in self.layout.keys), "")

    def stated_index(self) -> float | None:
        return index_of(self.cell(*INDICES))


def _is_cut_short(record: _BenchRecord) -> bool:
    """Whether the time at the end of the line is only the first digits of the time that its rate implies."""
    try:
        m, n, k, batch = (float(record.cell(key) or 1) for key in ("m", "n", "k", "batch_count"))
        implied, written = 2 * m * n * k * batch / float(record.cell(*RATES)) / 1e3, record.cell(*TIMES)
        wrong = not written or float(written) < 0.99 * implied
    except (ValueError, ZeroDivisionError):
        return False
    return record.layout.keys[-1] in TIMES and f"{implied:g}".startswith(written) and wrong


def _to_frame(records: Sequence[_BenchRecord], report: Report) -> pd.DataFrame:
    """Records in their order, whatever their headers."""
    layouts, places = distinct(map(attrgetter("layout"), records))
    if len(layouts) == 1:
        return _convert(layouts[0], records, report)
    frames = []
    for place, layout in enumerate(layouts):
        rows = np.flatnonzero(places == place)
        frame = _convert(layout, [records[row] for row in rows.tolist()], report)
        frames.append(frame.set_axis(rows[frame.index]))
    return pd.concat(frames).sort_index()


def _convert(layout: _BenchLayout, records: Sequence[_BenchRecord], report: Report) -> pd.DataFrame:
    def field(name: str) -> Any:
        return np.fromiter(map(attrgetter(name), records), object, len(records))

    fronts, places = distinct(map(attrgetter("front"), records))
    problems = Sheet(layout.names[: layout.width], ",".join(fronts).split(","), range(len(fronts)), report)
    tails = "".join(map(attrgetter("tail"), records))
    results = Sheet(layout.names[layout.width :], tails.split(",")[1:], field("line"), report)
    columns = {name: values[places] for name, values in problem_columns(problems).items()}
    for row in np.flatnonzero(np.isin(places, list(problems.faults))).tolist():
        results.faults[row] = problems.faults[places[row]]
    # A result that stands among the problem's columns makes every front distinct, and is read from there.
    early = problems.others(PROBLEM_KEYS)
    if early:
        cells = np.hstack([problems.cells[:, list(early.values())][places], results.cells])
        faults, results = results.faults, Sheet([*early, *results.names], cells, results.lines, report)
        results.faults = faults
    add_results(results, columns)

    for name, attribute in (("solution", "solution_name"), (KERNEL_NAME, "kernel_name"), ("device", "device")):
        columns[name] = np.where(columns[name].astype(bool), columns[name], field(attribute))
    stated = columns[SOLUTION_INDEX]
    index = columns[SOLUTION_INDEX] = np.where(np.isnan(stated), field("solution_index").astype(float), stated)
    if "splitK" in columns or "wgm" in columns or pd.isna(columns["solution"]).any():
        tunables = [columns.get(name, [None] * len(records)) for name in ("splitK", "wgm")]
        indices = np.nan_to_num(index, nan=-1).tolist()
        columns["solution"] = each(_solution, columns["solution"], columns[KERNEL_NAME], indices, *tunables)

    chosen = "gcnarchname" in results or "winner_idx" in results or "input_type" in problems  # only winners
    position = results.numbers("winner_idx") if chosen else field("position").astype(float)
    unranked = np.isnan(position) & (np.nan_to_num(stated) == 0) & (not chosen)
    columns[WINNER] = field("winner").astype(bool) | chosen
    columns[FIRST_CHOICE] = ((position == 0) | unranked) & field("heuristic").astype(bool)
    whole = pd.array(np.where(np.abs(position) < 2**31, np.floor(position), np.nan), "Int64")
    return results.frame(columns | results.readings({"position": whole}))


def _solution(name: str | None, kernel: str | None, index: float, split_k: Any, wgm: Any) -> str | None:
    """A position identifies nothing beyond its own problem, so a record with no name and no index stays nameless."""
    base = name or (f"{index:.0f}" if index != -1 else kernel)
    return base and base + (f" splitK={split_k}" if split_k else "") + (f" wgm={wgm}" if wgm else "")


_BATCH = 20_000  # records held as text
_MEMORY = 200_000  # distinct lines whose meaning is remembered
_KEY_LENGTH = 40  # enough of the lines under a record to take in its index

_DECORATION = re.compile(r"\x1b\[[\d;]*m|^\s*(\[[^\]]*\d[-:./]\d[^\]]*\]|\d{4}-\d\d-\d\d[T ][\d:.]+Z?)\s(\[[A-Z]+\] )?")
_POSITION = re.compile(r"\s*\[(\d{1,9})\]:?")
_SIBLING = re.compile(r"\[(overhead|amax)\]:?(.*)", re.I)
_IDENTITY = re.compile(r"--(solution index|solution name|kernel name):\s*(.*)", re.I)
_DEVICE = re.compile(r"device id (\d+) ?:\s*(.*?gfx\w+|.*?(?=\s+with |$))", re.I)
_VERSION = re.compile(r"((?:hipblaslt|rocblas) )?(git version|version):\s*(\S+)", re.I)
_BANNER = re.compile(
    r"[-=]*$|with [\d.]+ [GM]B|maxGridDim|rotating buffer|adaptive timing|rocblas(-commit| info)|tensile-commit", re.I
)

# A CSV of someone's own may have transA and us too, but not these.
_OWN = frozenset({"hipblaslt_gflops", "grouped_gemm", "stride_a", "a_type", "d_type", "compute_type", *INDICES})
_UNKNOWN: tuple[Any, Any] = (None, None)
_Step = tuple[Callable[[Any], None], Any]


def is_header(keys: list[str]) -> bool:
    found = {known_key(key.rpartition("]")[2].lstrip(":_")) for key in keys}
    return {"transa", "m", "n", "k"} <= found and not found.isdisjoint((*RATES, *TIMES, *INDICES, "grouped_gemm"))


def matches(keys: list[str]) -> bool:
    theirs = keys[0].startswith("[") or not _OWN.isdisjoint(keys)
    return (theirs and is_header(keys)) or bool(_SIBLING.match(keys[0])) or _is_bare_entry(keys)


def _is_bare_entry(cells: list[str]) -> bool:
    """A line of a tuning file that has no headers."""
    cells = trimmed(cells)
    return len(cells) == len(TUNING_HEADER) and cells[-2].strip().lower().startswith("gfx")


def matches_rocblas(keys: list[str]) -> bool:
    return "rocblas_gflops" in keys


def matches_gemm_tune(keys: list[str]) -> bool:
    return has(keys, "input_type", "output_type", "solution_index") and is_header(keys) and "us" not in keys


def read(source: Source) -> Iterator[pd.DataFrame]:
    parser = BenchParser(source.name)
    parser.report = source.report
    if source.is_plain:
        for chunk in source.chunks():
            parser.feed_text(chunk)
    else:
        parser.feed_lines(source.lines())
    parser.finish(unterminated=source.unterminated)
    yield from parser.frames


class BenchParser:
    """Takes the program's output as it arrives: `feed` each line, and ask for the `table` at any time."""

    def __init__(self, name: str = "hipblaslt-bench") -> None:
        self.report = Report(name, "hipblaslt-bench")
        self.frames: list[pd.DataFrame] = []
        self._records: list[_BenchRecord] = []
        self._steps: dict[str, _Step] = {}
        self._identities: dict[str, tuple[str, tuple[Any, ...]]] = {"": ("", (None, None, None))}
        self._numbered: dict[str, tuple[_BenchLayout, int]] = {}  # by the header's line
        self._layouts: dict[tuple[str, ...], _BenchLayout] = {}
        self._line = self._skipped = 0
        self._layout: _BenchLayout | None = None
        self._position: int | None = None  # the latest header's bracketed number
        self._unanswered = 0  # the line of a header that has had no values yet
        self._expecting = False
        self._run = 0  # where the current problem's records start
        self._latest: _BenchRecord | None = None  # whom the --Solution lines describe
        self._crowning = False
        self._sibling: list[str] = []
        self._devices: dict[str, str | None] = {}
        self._target = "0"
        self._heuristic = True

    def feed(self, line: str) -> None:
        """Take one whole line, with or without its newline."""
        self.feed_lines(line.removesuffix("\n").replace("\r", "").split("\n"))

    def feed_lines(self, lines: Iterable[str]) -> None:
        # Headers and names come again and again, so each distinct line is interpreted only once.
        steps = self._steps
        for self._line, line in enumerate(lines, self._line + 1):  # noqa: B020
            if self._expecting and (parts := self._layout.divide(line)):  # type: ignore[union-attr]
                self._record(*parts)
            else:
                step, argument = steps.get(line) or self._interpret(line)
                step(argument)

    def feed_text(self, text: str) -> None:
        """Take many whole lines, a record at a time: its header, its values and the remarks under them."""
        start, size = 0, len(text)
        while start < size:
            end = text.find("[", start + 1)  # one character is found much faster than two
            if end < 0 or text[end - 1] != "\n":
                end = text.find("\n[", start) + 1 or size
            lines, start = text[start:end].split("\n", 2), end
            if len(lines) < 3 or not self._next_candidate(*lines):
                remarks = lines.pop()
                self.feed_lines(lines)
                self._learn(remarks)

    def _next_candidate(self, header: str, values: str, remarks: str) -> bool:
        """A short cut for nearly all of a long log: one more solution, seen before, on the current problem."""
        layout, position = self._numbered.get(header, _UNKNOWN)
        known, identity = self._identities.get(remarks[:_KEY_LENGTH], _UNKNOWN)
        last = self._latest
        if last is None or layout is not last.layout or known != remarks or last.winner or self._crowning:
            return False
        if self._position is None or position <= self._position or not (parts := layout.divide(values)):
            return False
        (front, tail), (index, name, kernel), device = parts, identity, self._devices.get(self._target)
        last = _BenchRecord(
            self._line + 2, layout, front, tail, position, device, self._heuristic, False, index, name, kernel
        )
        self._records.append(last)
        self._latest = last
        self._position = position
        self._line += 5 if remarks else 2
        return True

    def _learn(self, remarks: str) -> None:
        self.feed_lines(lines := remarks.split("\n")[:-1])
        if len(lines) == 3 and (record := self._latest) and all(_IDENTITY.match(line.lstrip()) for line in lines):
            if len(self._identities) >= _MEMORY:
                self._identities.clear()
            identity = (record.solution_index, record.solution_name, record.kernel_name)
            self._identities[remarks[:_KEY_LENGTH]] = (remarks, identity)

    def finish(self, *, unterminated: bool = False) -> None:
        """Say that the output has ended, so that a header left without values is reported."""
        self._close_header()
        if unterminated and self._records and self._records[-1].line == self._line and _is_cut_short(self._records[-1]):
            self.report.leave_out(self._records.pop().line, "the file ends in the middle of this line")
        if self._skipped:
            self.report.note(f"{self._skipped:,} slow candidate(s) were skipped untimed, and have no row.")
        self._flush()

    def table(self) -> pd.DataFrame:
        """The results table so far."""
        report = copy.deepcopy(self.report)
        pending = [_to_frame(self._records, report)] if self._records else []
        table = keep_apart(assemble([*self.frames, *pending], {}, report), report)
        return attach(in_order(table, report.readings), [report])

    def _interpret(self, line: str) -> _Step:
        bare = _DECORATION.sub("", spaced(line))
        text = ",".join(trimmed(split(bare))).strip() if '"' in bare else bare.strip().rstrip(", ")
        if step := self._header(text) or self._remark(text):
            if len(self._steps) >= _MEMORY:
                self._steps.clear()
                self._numbered.clear()
            self._steps[line] = step
            if step[0] == self._open and step[1][1] is not None:
                self._numbered[line] = step[1]
            return step
        return self._values, bare

    def _header(self, text: str) -> _Step | None:
        if sibling := _SIBLING.match(text):
            return self._open_sibling, [sibling[1].lower(), *split(sibling[2])]
        if "trans" not in text.lower() and "rocblas" not in text.lower():
            return None
        position = _POSITION.match(text)
        names = tuple(split(text[position.end() if position else 0 :]))
        if names not in self._layouts:
            if len(names) > MAX_COLUMNS:
                raise FormatError(f"{self.report.file}: line {self._line} passes the limit of {MAX_COLUMNS:,} columns.")
            keys = [key_of(name) for name in names]
            if not is_header(keys):
                return (self._open_other, text) if "rocblas_gflops" in keys else None
            self._layouts[names] = _BenchLayout(names)
        return self._open, (self._layouts[names], int(position[1]) if position else None)

    def _remark(self, text: str) -> _Step | None:
        lower = text.lower()
        if identity := _IDENTITY.match(text):
            name = identity[1].lower().replace(" ", "_")
            value = identity[2] or None
            if name == "solution_index":
                return self._identify, (name, index_of(value))
            return self._identify, (name, value)
        if device := _DEVICE.match(text):
            return self._devices.update, {device[1]: device_name(device[2])}
        if version := _VERSION.match(text):
            return self.report.versions.update, {version[2].lower(): version[3]}
        if lower.startswith("query device"):
            target = re.search(r"target device id is (\d+)", lower)
            return self._set, {"_target": target[1] if target else "0"}
        if re.search(r"(hipblaslt|rocblas)-bench\s+-", lower):  # a script's echo of its command
            return self._set, {"_heuristic": not re.search(r"--algo_method[ =]+(all|index)", lower)}
        if lower.startswith("winner:"):
            return self._set, {"_crowning": True}
        if lower.startswith("is supported"):
            return self._begin_problem, None
        if lower.startswith("skip solution"):
            return self._skip, None
        return (self._set, {}) if _BANNER.match(text) else None

    def _set(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _skip(self, _: None) -> None:
        self._skipped += 1

    def _identify(self, pair: tuple[str, Any]) -> None:
        if self._latest is not None:
            setattr(self._latest, pair[0], pair[1])

    def _begin_problem(self, _: None = None) -> None:
        if len(self._records) >= _BATCH:
            self._flush()
        self._run, self._crowning = len(self._records), False

    def _flush(self) -> None:
        if self._records:
            self.frames.append(_to_frame(self._records, self.report))
        self._records, self._run, self._latest = [], 0, None

    def _open(self, header: tuple[_BenchLayout, int | None]) -> None:
        if self._unanswered or self._sibling:
            self._close_header()
        previous = self._position
        self._layout, self._position = header
        if not self._crowning and previous is not None and (self._position or 0) <= previous:
            self._begin_problem()
        self._unanswered, self._expecting, self._latest = self._line, True, None

    def _close_header(self) -> None:
        if self._unanswered:
            self.report.leave_out(self._unanswered, "no values follow this header")
        self._unanswered, self._sibling = 0, []

    def _open_sibling(self, names: list[str]) -> None:
        self._close_header()
        self._sibling, self._layout, self._expecting, self._latest = names, None, False, None

    def _open_other(self, text: str) -> None:
        self._open_sibling([])
        self.report.leave_out(self._line, "this routine is not a GEMM", text)

    def _record(self, front: str, tail: str) -> None:
        assert self._layout is not None
        position = self._position if self._unanswered else None
        device = self._devices.get(self._target)
        record = _BenchRecord(self._line, self._layout, front, tail, position, device, self._heuristic)
        # A header without a number may stand over any number of lines.
        self._unanswered, self._expecting = 0, self._position is None
        if self._crowning:
            self._crown(record)
            return
        if position is None and len(self._records) >= 5 * _BATCH:
            self._flush()
        self._records.append(record)
        self._latest = record

    def _crown(self, repeat: _BenchRecord) -> None:
        """Winner repeats an earlier record. It is a row of its own only if the log has lost that one."""
        earlier = next((record for record in reversed(self._records[self._run :]) if repeat.repeats(record)), None)
        self._latest = earlier or repeat
        self._latest.winner, self._crowning = True, False
        if earlier is None:
            self._records.append(repeat)
        elif earlier.solution_index is None:
            earlier.solution_index = repeat.stated_index()
        self._run = len(self._records)

    def _values(self, line: str) -> None:
        """A line that is no header and no remark: values in an unusual form, or something else altogether."""
        if not self._layout and _is_bare_entry(split(line)):
            self._open((_BenchLayout(TUNING_HEADER), None))
        if self._sibling and len(cells := trimmed(split(line))) == len(self._sibling) - 1:
            if len(self.report.overhead) < MAX_LISTED:
                values = [self._sibling[0], *(value_of(cell.strip()) for cell in cells)]
                self.report.overhead.append(dict(zip(["program", *self._sibling[1:]], values, strict=True)))
        elif self._layout and (records := self._layout.divide_slowly(line)):
            for parts in records:
                self._record(*parts)
        elif self._layout and line.count(",") > 3:
            self._latest = None
            self.report.leave_out(self._line, f"not {len(self._layout.names)} values as in the header", line)
        elif self._layouts or self._sibling or line.count(",") > 3 or "error" in line.lower():
            self.report.leave_out(self._line, "not a result", line)
        else:
            self.report.note("passed over text above the first header.")
