"""One open benchmark file: the caller's options, the limits on its size, and its CSV dialect."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

from gemmlab.errors import FormatError, InputError, unknown
from gemmlab.formats.report import Report
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COMPUTE_UNITS, COST_COLUMNS, OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS, SOLUTION_INDEX

UNITS = {  # each with the table's column, and the factor that leads there
    "gflops": ("gflops", 1.0), "tflops": ("gflops", 1e3), "mflops": ("gflops", 1e-3),
    "us": ("us", 1.0), "ns": ("us", 1e-3), "ms": ("us", 1e3), "seconds": ("us", 1e6),
}  # fmt: skip
_UNIT_SPELLINGS = {"µs": "us", "μs": "us", "usec": "us", "msec": "ms", "s": "seconds", "sec": "seconds"}
_QUANTITY = re.compile(
    r"^((avg|average|mean|median|gpu|kernel|exec|execution|elapsed|run)[\s_]*)*"
    r"(time|latency|elapsed|duration|perf(ormance)?|throughput)"
)


def unit_of(name: str) -> str | None:
    """The unit that a column is named after, as in `TFLOP/s`, `time_ms` or `Latency (us)`."""
    bare = re.sub(r"flops?(/s)?$", "flops", _QUANTITY.sub("", name.strip().lower()).strip(" _()[]"))
    return bare if bare in UNITS else _UNIT_SPELLINGS.get(bare)


MAX_BYTES = 16 << 30  # of text, after unpacking
MAX_LINE = 256 << 20
MAX_HEAD = 64 << 20  # text above the first header
MAX_PREAMBLE_LINE = 2 << 20  # one line of that text
MAX_COLUMNS = 2000  # where each becomes a column of the table
MAX_SOLUTION_COLUMNS = 250_000  # in Tensile's results, which have one for each solution
MAX_DOCUMENT = 512 << 20  # JSON and YAML, which are parsed whole
_CHUNK = 1 << 18

_PROBLEM = (*PROBLEM_COLUMNS, *OPTIONAL_PROBLEM_COLUMNS)
_FILLED = (*_PROBLEM, "device", "solution", "basis", COMPUTE_UNITS)
CLOCK = "clock_mhz"  # by which a file's rates were divided
ROLES = ("problem", "solution", "reading")
VALIDATION = "validation"  # a column whose failures are wrong answers
MAPPED = (*_FILLED, *UNITS, "status", VALIDATION, "calls", "spread", SOLUTION_INDEX, *COST_COLUMNS)
BASES = {"measured": "measured"} | dict.fromkeys(
    ("modelled", "modeled", "simulated", "estimated", "predicted"), "modelled"
)


@dataclass(frozen=True)
class Options:
    """The arguments of `read_bench` that bear on each file."""

    columns: Mapping[str, str] | None = None
    unit: str | None = None
    row_major: bool | None = None
    decimal: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.unit is not None:
            if not (unit := unit_of(str(self.unit))):
                raise InputError(unknown("unit", self.unit, UNITS))
            object.__setattr__(self, "unit", unit)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is '.' or ',', got {self.decimal!r}.")
        if not isinstance(self.roles, Mapping):
            raise InputError(f"roles is a dict that gives columns one of {', '.join(ROLES)}; got {self.roles!r}.")
        for role in self.roles.values():
            if role not in ROLES:
                raise InputError(unknown("role", role, ROLES))
        arguments = ("columns", self.columns or {}, MAPPED), ("defaults", self.defaults, (*_FILLED, CLOCK))
        for argument, given, known in arguments:
            if not isinstance(given, Mapping):
                raise InputError(f"{argument} is a dict whose keys are among {', '.join(known)}; got {given!r}.")
            for name in given.keys() - set(known):
                raise InputError(unknown(f"key of {argument}", name, known))
        if type(units := self.defaults.get(COMPUTE_UNITS, 1)) is not int or units < 1:
            raise InputError(f"compute_units is a whole number from 1 up, got {units!r}.")
        if type(clock := self.defaults.get(CLOCK, 100)) not in (int, float) or not 100 <= clock < 1e5:
            raise InputError(f"{CLOCK} is a clock in MHz, such as 2400; got {clock!r}.")
        problem = {name: value for name, value in self.defaults.items() if name in _PROBLEM}
        checked = replace(Problem(1, 1, 1), **problem).to_dict()
        if (basis := str(self.defaults.get("basis", "measured")).lower()) not in BASES:
            raise InputError(unknown("basis", self.defaults["basis"], ("measured", "modelled")))
        checked["basis"] = BASES[basis]
        object.__setattr__(self, "defaults", {name: checked.get(name, value) for name, value in self.defaults.items()})


class Source:
    """The text of one file, within the limits above."""

    def __init__(self, stream: IO[str], report: Report, options: Options) -> None:
        self.name, self.report, self.options = report.file, report, options
        self.delimiter = ","
        self.unterminated = False  # whether the last line lacked its newline; known once all lines are read
        self._stream = stream
        self.head = stream.read(_CHUNK).lstrip("\ufeff")

    def look_further(self) -> bool:
        """Lengthen the head, for results that follow a long build log. False when there is no more to see."""
        longest = max(self.head.split("\n"), key=len)
        self.check_width(max(map(longest.count, DELIMITERS)), MAX_SOLUTION_COLUMNS)
        if len(longest) > MAX_PREAMBLE_LINE:
            raise self.error(
                f"it has a line that is no known header, and is longer than the limit of {MAX_PREAMBLE_LINE >> 20} MiB "
                "for such a line. If its line breaks were lost, copy it again."
            )
        more = self._stream.read(min(8 * len(self.head), max(MAX_HEAD - len(self.head), 0)))
        self.head += more
        return bool(more)

    def lines(self, *, multiline: bool = False) -> Iterator[str]:
        """Every line, with commas between cells and points in numbers. Call it once."""
        lines = rejoined(self.raw_lines(), self.delimiter) if multiline else self.raw_lines()
        if self.is_plain:
            return lines
        decimal = self.options.decimal or decimal_mark(self.head.split("\n"), self.delimiter)
        return respell(lines, self.delimiter, decimal, self.name)

    def raw_lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(chunk[:-1].split("\n") for chunk in self.chunks())

    @property
    def is_plain(self) -> bool:
        return is_plain(self.head, self.delimiter)

    def text(self) -> str:
        text = self.head + self._stream.read(MAX_DOCUMENT)
        if len(text) > MAX_DOCUMENT:
            raise self.error(f"it is larger than the limit of {MAX_DOCUMENT >> 20} MiB for JSON and YAML. Split it.")
        return text

    def check_width(self, columns: int, limit: int = MAX_COLUMNS) -> None:
        if columns > limit:
            raise self.error(
                f"it has a line of more than {limit:,} columns, which is the limit for such a file. "
                "If its line breaks were lost, copy it again. Otherwise split it, or drop columns."
            )

    def error(self, reason: str) -> FormatError:
        return FormatError(f"{self.name}: {reason}")

    def chunks(self) -> Iterator[str]:
        """The text in pieces of whole lines, each ending in a newline."""
        chunk, size = self.head, 0
        while chunk:
            rest = self._stream.readline(MAX_LINE)
            if (size := size + len(chunk) + len(rest)) > MAX_BYTES or len(rest) == MAX_LINE:
                raise self.error(f"it passes the limit of {MAX_BYTES >> 30} GiB, or {MAX_LINE >> 20} MiB in one line.")
            self.check_width(max(map(rest.count, DELIMITERS)), MAX_SOLUTION_COLUMNS)
            self.unterminated = not (rest or chunk).endswith("\n")
            yield chunk + rest + ("\n" if self.unterminated else "")
            chunk = self._stream.read(_CHUNK)


# Spreadsheets' ways of writing a table are turned back into commas and decimal points.

DELIMITERS = ",;\t|"
_MAX_CELL_LINES = 1000
_SPECIAL = re.compile('[,"\n]')
_NUMBER = re.compile(r"\s*([-+]?)(\d[\d.,'\u2019 \u00a0\u202f]*?|[.,]\d+)((?:e[-+]?\d+)?)\s*", re.IGNORECASE)
_SPACED = re.compile(r"[1-9]\d{0,2}(['\u2019 \u00a0\u202f]\d{3})+([.,]\d+)?")
_SPELLINGS = {  # by decimal mark
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_QUOTED_NUMBER = re.compile(r'"\s*[-+]?\d[\d.,]*(e[-+]?\d+)?"|\d[\'\u2019\u00a0\u202f]\d{3}|,\d{1,3} \d{3}\b', re.I)


def split(line: str, delimiter: str = ",") -> list[str]:
    """The cells of one line. A quote never reaches into the next, so one bad line spoils no other."""
    if '"' in line:
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            pass
    return line.split(delimiter)


def join(cells: Iterable[str]) -> str:
    return ",".join('"' + cell.replace('"', '""') + '"' if _SPECIAL.search(cell) else cell for cell in cells)


def rejoined(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Lines, with a quoted cell that runs over several in one piece. Empty lines follow it, to keep the count."""
    opens = re.compile(rf'(?:^|[{delimiter}])"[^"]*(?:""[^"]*)*$')
    for line in lines:
        parts = [line]
        if line.count('"') % 2 and opens.search(line):
            quotes = 1
            for part in itertools.islice(lines, _MAX_CELL_LINES):
                parts.append(part)
                if not (quotes := quotes + part.count('"')) % 2:
                    parts = ["\n".join(parts), *[""] * (len(parts) - 1)]
                    break
        yield from parts


def delimiter_of(line: str) -> str:
    # A decimal comma puts at most one comma in a cell, so another delimiter is never far behind in number.
    return max(DELIMITERS, key=lambda mark: line.count(mark) * (1 if mark == "," else 1.5))


def is_plain(head: str, delimiter: str) -> bool:
    """Whether lines can be read as they stand."""
    return delimiter == "," and not _QUOTED_NUMBER.search(head)


def decimal_mark(sample: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark that a file's numbers agree on, or None if they do not tell."""
    cells = {cell for line in sample for cell in split(line, delimiter)}
    readings = [found for cell in cells if len(set((found := _readings(cell)).values())) == len(found) > 0]
    if certain := {mark for found in readings if len(found) == 1 for mark in found}:
        return certain.pop() if len(certain) == 1 else None
    if not any("," in cell and _readings(cell) for cell in cells):
        return None if delimiter == ";" else "."  # where semicolons part cells, 1.400 is often a whole number
    return {",": ".", ";": ","}.get(delimiter) if delimiter != "," or readings == [] else None


def respell(lines: Iterable[str], delimiter: str, decimal: str | None, name: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        cells = split(line, delimiter)
        for at, cell in enumerate(cells):
            if cell.isdigit() or not (found := _readings(cell)):
                continue
            if decimal is None and len(set(found.values())) > 1:
                raise FormatError(
                    f"{name}, line {number}: {cell.strip()!r} is ambiguous: it may be {' or '.join(found.values())}. "
                    "Pass decimal=',' or decimal='.'."
                )
            cells[at] = found.get(decimal or "") or next(iter(found.values()))
        yield join(cells)


def is_respelt(cell: str) -> bool:
    """Whether a cell would be taken for a number with a decimal comma or with its thousands set apart."""
    return bool(_NUMBER.fullmatch(cell) and re.search(r"[^\d.e+-]", cell.lower()))


def _readings(cell: str) -> dict[str, str]:
    """The number that a cell spells under each decimal mark that fits it."""
    if not (match := _NUMBER.fullmatch(cell)):
        return {}
    sign, digits, exponent = match.groups()
    if _SPACED.fullmatch(digits):
        digits = re.sub(r"[^\d.,]", "", digits)
    return {
        mark: sign + digits.replace(group, "").replace(mark, ".") + exponent
        for mark, group in (".,", ",.")
        if _SPELLINGS[mark].fullmatch(digits) and not (exponent and group in digits)
    }
