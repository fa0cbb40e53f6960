"""The reader of hipblaslt-bench's and rocblas-bench's output, the tuning file and hipblaslt-perf's CSV."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from gemmlab.errors import FormatError
from gemmlab.formats.assemble import assemble, in_order
from gemmlab.formats.devices import device_name
from gemmlab.formats.hipblaslt.columns import INDICES, RATES, TIMES, TUNING_HEADER, known_key
from gemmlab.formats.hipblaslt.records import Identity, Layout, Record, Setting, to_frame
from gemmlab.formats.report import MAX_LISTED, Report, attach
from gemmlab.formats.roles import keep_apart
from gemmlab.formats.sheet import has, index_of, key_of, spaced, trimmed, value_of
from gemmlab.formats.source import MAX_COLUMNS, Source, split

_BATCH = 50_000  # records held as text
_MEMORY = 200_000  # distinct lines whose meaning is remembered
_HEADER_KEY, _REMARKS_KEY = 12, 36  # enough of a header to take in its position, and of a record's remarks its index

_DECORATION = re.compile(r"\x1b\[[\d;]*m|^\s*(\[[^\]]*\d[-:./]\d[^\]]*\]|\d{4}-\d\d-\d\d[T ][\d:.]+Z?)\s(\[[A-Z]+\] )?")
_POSITION = re.compile(r"\s*\[(\d{1,9})\]:?")
_SIBLING = re.compile(r"\[(overhead|amax)\]:?(.*)", re.I)
_IDENTITY = re.compile(r"--(solution index|solution name|kernel name):\s*(.*)", re.I)
_REMARKS = re.compile(r"\n(?: +--(?:Solution index|Solution name|kernel name): [ -+\--~]*\n)*")
_DEVICE = re.compile(r"device id (\d+) ?:\s*(.*?gfx\w+|.*?(?=\s+with |$))", re.I)
_VERSION = re.compile(r"((?:hipblaslt|rocblas) )?(git version|version):\s*(\S+)", re.I)
_BANNER = re.compile(
    r"[-=]*$|with [\d.]+ [GM]B|maxGridDim|rotating buffer|adaptive timing|rocblas(-commit| info)|tensile-commit", re.I
)

# A CSV of someone's own may have transA and us too, but not these.
_OWN = frozenset({"hipblaslt_gflops", "grouped_gemm", "stride_a", "a_type", "d_type", "compute_type", *INDICES})
_UNKNOWN: tuple[Any, Any, Any] = ("\0", None, None)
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
        self._records: list[tuple[Any, ...]] = []
        self._steps: dict[str, _Step] = {}
        self._identities: dict[str, tuple[str, Identity, int]] = {}  # remarks, their meaning and their lines
        self._numbered: dict[str, tuple[str, Layout, int]] = {}  # a header's line, with its meaning
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._line = self._skipped = 0
        self._layout: Layout | None = None
        self._position: int | None = None  # the latest header's bracketed number
        self._unanswered = 0  # the line of a header that has had no values yet
        self._expecting = False  # whether the next line may hold values
        self._run = 0  # where the current problem's records start
        self._latest: int | None = None  # the record that the --Solution lines describe
        self._after_winner = False  # whether the next record repeats the winner
        self._sibling: list[str] = []  # the header of hipblaslt-bench's [overhead] or [amax] program, while it is open
        self._devices: dict[str, str | None] = {}
        self._target = "0"  # the id of the device in use
        self._heuristic = True  # whether the first solution is the library's own choice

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
        """Take many whole lines. It gives what `feed_lines` gives, but is much faster on a regular log."""
        at = 0
        while at < len(text):
            if not (self._unanswered or self._sibling or self._expecting or self._after_winner):
                at = self._regular(text, at)
            end = text.find("\n[", at) + 1 or len(text)
            self.feed_lines(lines := text[at:end].split("\n")[:-1])
            step, header = self._steps.get(lines[0] if lines else "", _UNKNOWN[1:])
            if step == self._open and header[1] is not None:
                self._numbered[lines[0][:_HEADER_KEY]] = lines[0] + "\n", header[0], header[1]
            at = end

    def _regular(self, text: str, at: int) -> int:
        """Take lines for as long as they are as hipblaslt-bench prints them, and say where they end.

        Nearly all of a long log is text that was seen before, which is compared in place.
        """
        records, headers, identities, follows = self._records, self._numbered, self._identities, text.startswith
        line, previous, layout, setting = self._line, self._position, self._layout, self._layout and self._setting()
        front, results, size = "\n", 0, len(text)
        spans: dict[int, tuple[int, int, int, int]] = {}  # by position: a record's text, its lines and its row
        while at < size:
            if (first := text[at]) == "[":
                header, named, position = headers.get(text[at : at + _HEADER_KEY], _UNKNOWN)
                if layout is None or named is not layout or not follows(header, at):
                    break
                end = text.find("\n", start := at + len(header))
                tail = text[start + len(front) : end]
                if not (follows(front, start) and tail.count(",") == results and tail[:1] in "," and '"' not in tail):
                    if not (parts := layout.divide(text[start:end])):
                        break
                    (front, tail), results = parts, layout.results
                remarks, identity, lines = identities.get(text[end : end + _REMARKS_KEY], _UNKNOWN)
                if not follows(remarks, end) or follows(" ", end + len(remarks)):
                    remarks, identity, lines = self._learn(text, end)
                if previous is not None and position <= previous:
                    if len(records) >= _BATCH:
                        break
                    self._run, spans = len(records), {}
                self._latest = row = len(records)
                records.append((line + 2, setting, front, tail, position, identity, False))
                spans[position] = at, (at := end + len(remarks)), lines, row
                line, previous = line + lines, position
            elif first == "W" and follows("Winner: \n", at):
                position = headers.get(text[at + 9 : at + 9 + _HEADER_KEY], _UNKNOWN)[2]
                start, end, lines, row = spans.get(position, (0, 0, 0, -1))
                if row < self._run or not follows(text[start:end], at + 9):
                    break
                records[row] = (*records[row][:6], True)
                self._latest, self._run = row, len(records)
                at, line, previous = at + 9 + end - start, line + 1 + lines, position
            else:
                if follows("Is supported ", at) and len(records) < _BATCH:
                    self._run = len(records)
                elif follows("Skip solution: ", at):
                    self._skipped += 1
                elif not follows("Rotating buffer ", at):
                    break
                at, line = text.find("\n", at) + 1, line + 1
        self._line, self._position = line, previous
        return at

    def _learn(self, text: str, end: int) -> tuple[str, Identity, int]:
        """The remarks under the values that stop at `end`."""
        remarks = found[0] if (found := _REMARKS.match(text, end)) else "\n"
        identity = Identity(**dict(self._interpret(line)[1] for line in remarks.split("\n")[1:-1]))
        if len(self._identities) >= _MEMORY:
            self._identities.clear()
        known = self._identities[text[end : end + _REMARKS_KEY]] = remarks, identity, 1 + remarks.count("\n")
        return known

    def _setting(self) -> Setting:
        assert self._layout is not None
        return Setting(self._layout, self._devices.get(self._target), self._heuristic)

    def finish(self, *, unterminated: bool = False) -> None:
        """Say that the output has ended, so that a header left without values is reported."""
        self._close_header()
        last = Record(*self._records[-1]) if self._records else None
        if unterminated and last and last.line == self._line and last.is_cut_short():
            self.report.leave_out(self._records.pop()[0], "the file ends in the middle of this line")
        if self._skipped:
            self.report.note(f"{self._skipped:,} slow candidate(s) were skipped untimed, and have no row.")
        self._flush()

    def table(self) -> pd.DataFrame:
        """The results table so far."""
        report = copy.deepcopy(self.report)
        pending = [to_frame(self._records, report)] if self._records else []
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
            self._layouts[names] = Layout(names)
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
            return self._set, {"_after_winner": True}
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
            record = Record(*self._records[self._latest])
            self._records[self._latest] = record._replace(identity=record.identity._replace(**dict([pair])))

    def _begin_problem(self, _: None = None) -> None:
        if len(self._records) >= _BATCH:
            self._flush()
        self._run, self._after_winner = len(self._records), False

    def _flush(self) -> None:
        if self._records:
            self.frames.append(to_frame(self._records, self.report))
        self._records.clear()
        self._run, self._latest = 0, None

    def _open(self, header: tuple[Layout, int | None]) -> None:
        if self._unanswered or self._sibling:
            self._close_header()
        previous = self._position
        self._layout, self._position = header
        if not self._after_winner and previous is not None and (self._position or 0) <= previous:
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
        position = self._position if self._unanswered else None
        record = Record(self._line, self._setting(), front, tail, position)
        # A header without a number may stand over any number of lines.
        self._unanswered, self._expecting = 0, self._position is None
        if self._after_winner:
            self._mark_winner(record)
            return
        if position is None and len(self._records) >= 2 * _BATCH:
            self._flush()
        self._latest = len(self._records)
        self._records.append(record)

    def _mark_winner(self, repeat: Record) -> None:
        """Winner repeats an earlier record. It is a row of its own only if the log has lost that one."""
        run = enumerate(self._records[self._run :], self._run)
        rows = [row for row, record in run if repeat.position is None or record[4] in (None, repeat.position)][::-1]
        earlier = next((row for row in rows if repeat.repeats(Record(*self._records[row]))), None)
        if earlier is None:
            earlier = len(self._records)
            self._records.append(repeat)
        record = self._records[earlier] = Record(*self._records[earlier])._replace(winner=True)
        self._latest, self._after_winner, self._run = earlier, False, len(self._records)
        if record.identity.solution_index is None and record.line != repeat.line:
            self._identify(("solution_index", repeat.stated_index()))

    def _values(self, line: str) -> None:
        """A line that is no header and no remark: values in an unusual form, or something else altogether."""
        if not self._layout and _is_bare_entry(split(line)):
            self._open((Layout(TUNING_HEADER), None))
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
