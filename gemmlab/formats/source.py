"""One open benchmark file, with what the caller said about it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

from gemmlab.errors import FormatError, InputError, unknown
from gemmlab.formats import dialect
from gemmlab.formats.report import Report
from gemmlab.formats.units import UNITS, unit_of
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COMPUTE_UNITS, COST_COLUMNS, OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS, SOLUTION_INDEX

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

    def __post_init__(self) -> None:
        if self.unit is not None:
            if not (unit := unit_of(str(self.unit))):
                raise InputError(unknown("unit", self.unit, UNITS))
            object.__setattr__(self, "unit", unit)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is '.' or ',', got {self.decimal!r}.")
        for argument, given, known in (("columns", self.columns or {}, MAPPED), ("defaults", self.defaults, _FILLED)):
            if not isinstance(given, Mapping):
                raise InputError(f"{argument} is a dict whose keys are among {', '.join(known)}; got {given!r}.")
            for name in given.keys() - set(known):
                raise InputError(unknown(f"key of {argument}", name, known))
        if type(units := self.defaults.get(COMPUTE_UNITS, 1)) is not int or units < 1:
            raise InputError(f"compute_units is a whole number from 1 up, got {units!r}.")
        problem = {name: value for name, value in self.defaults.items() if name in _PROBLEM}
        checked = replace(Problem(1, 1, 1), **problem).to_dict()
        if (basis := str(self.defaults.get("basis", "measured")).lower()) not in BASES:
            raise InputError(unknown("basis", self.defaults["basis"], ("measured", "modelled")))
        checked["basis"] = BASES[basis]
        object.__setattr__(self, "defaults", {name: checked.get(name, value) for name, value in self.defaults.items()})


class Source:
    def __init__(self, stream: IO[str], report: Report, options: Options) -> None:
        self.name, self.report, self.options = report.file, report, options
        self.delimiter = ","
        self.unterminated = False  # whether the last line lacked its newline; known once all lines are read
        self._stream = stream
        self.head = stream.read(_CHUNK).lstrip("\ufeff")

    def look_further(self) -> bool:
        """Lengthen the head, for results that follow a long build log. False when there is no more to see."""
        longest = max(self.head.split("\n"), key=len)
        self.check_width(max(map(longest.count, dialect.DELIMITERS)), MAX_SOLUTION_COLUMNS)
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
        lines = dialect.rejoined(self.raw_lines(), self.delimiter) if multiline else self.raw_lines()
        if self.is_plain:
            return lines
        decimal = self.options.decimal or dialect.decimal_mark(self.head.split("\n"), self.delimiter)
        return dialect.respell(lines, self.delimiter, decimal, self.name)

    def raw_lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(chunk[:-1].split("\n") for chunk in self.chunks())

    @property
    def is_plain(self) -> bool:
        """Whether lines can be read as they stand."""
        return dialect.is_plain(self.head, self.delimiter)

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
            self.check_width(max(map(rest.count, dialect.DELIMITERS)), MAX_SOLUTION_COLUMNS)
            self.unterminated = not (rest or chunk).endswith("\n")
            yield chunk + rest + "\n" * self.unterminated
            chunk = self._stream.read(_CHUNK)
