"""Rows of text under a header, converted a column at a time. A cell that will not convert costs only its row."""

import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.formats.report import Report
from gemmlab.formats.source import BASES, MAX_COLUMNS, Source, split
from gemmlab.gemm.table import RESERVED_COLUMNS, STATUSES

Cells = NDArray[np.object_]
Floats = NDArray[np.float64]

MAX_CELLS = 1_000_000  # held as text at one time
_EMPTY = frozenset({"", "-", "n/a", "na", "#n/a", "null", "<na>"})
_SHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-Ý][A-ZÀ-Ý/0_.]*[!?]?|#+|Err:\d+")  # as #DIV/0! and #WERT! are
_SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
_SPACES |= dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF], "")
_NUMERIC = re.compile(r"\s*[\d.]+\s*$")
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "average", "mean", "geomean"})
_OFF = frozenset({"0", "0.0", "false", "no", "none", "f", "n"})
_TRANSPOSED = dict.fromkeys(("TRUE", "YES", "1"), "T") | dict.fromkeys(("FALSE", "F", "NO", "0"), "N")
STATUS_WORDS = {
    **{status: status for status in STATUSES},
    **dict.fromkeys(("pass", "passed", "success", "valid", "correct"), "ok"),
    **dict.fromkeys(("incorrect", "mismatch"), "wrong"),
    **dict.fromkeys(("fail", "failure", "error", "crash", "crashed", "oom"), "failed"),
    "timed_out": "timeout", "skip": "skipped",
}  # fmt: skip
_CHECKING = "(?:valid(?:ation)?|verif(?:y|ication)|check|correctness|accuracy)"
_PHRASE = re.compile(  # each group is named after the one word that says the same
    f"(?P<wrong>(?:wrong|incorrect|mismatch)_.*|{_CHECKING}_(?:fail(?:ed|ure)?|error)|fail(?:ed)?_{_CHECKING})"
    "|(?P<failed>failed_.*|not_(?:ok|passed|valid|correct)|[✗✘❌])|(?P<passed>passed_.*|[✓✔✅])"
)


def key_of(name: str) -> str:
    """A column's name, whatever its letter case, spacing and width of characters."""
    key = unicodedata.normalize("NFKC", spaced(name)).strip(' \t"').lower()
    key = key.removeprefix("# ")  # NumPy's header has that
    return key if key.isidentifier() else re.sub(r"[\s-]+", "_", key)  # a header may hold 100,000 long names


def spaced(text: str) -> str:
    """With plain spaces for the no-break and the invisible ones that pasting brings along."""
    return text if text.isascii() else text.translate(_SPACES)


def compact(key: str) -> str:
    """A key without its word breaks, which people add and drop when they retype a header."""
    return key.replace("_", "")


def has(keys: Iterable[str], *wanted: str) -> bool:
    return set(map(compact, wanted)) <= set(map(compact, keys))


def trimmed(cells: list[str], keep: int = 0) -> list[str]:
    """Without the empty cells with which a spreadsheet pads a row."""
    end = len(cells)
    while end > keep and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def distinct(values: Iterable[Hashable]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and the place of each value among them."""
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.intp, len(values))


def each(function: Callable[..., Any], *columns: Iterable[Any]) -> Cells:
    """`function` of every row, computed once for rows that are alike."""
    rows, places = distinct(zip(*columns, strict=True) if len(columns) > 1 else columns[0])
    results = (function(*row) if len(columns) > 1 else function(row) for row in rows)
    return np.fromiter(results, object, len(rows))[places]


def clean(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell.lower() in _EMPTY else cell


def _text(cell: str) -> str | None:
    return clean(spaced(cell))


def _whole(cell: str | None) -> str | None:
    """pandas writes 12 as 12.0 in a column that has a gap."""
    return cell and re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def verdict_of(cell: str | None) -> str | None:
    """A cell as one word, without the remark in `FAILED (error 0.3)` and `Fail: 12 elements`."""
    if not cell:
        return cell
    key = key_of(re.split(r"[(\[:;,!]", cell)[0]).rstrip(".") or cell
    phrase = _PHRASE.fullmatch(key)
    return phrase.lastgroup if phrase else _whole(key)


def is_set(cell: str | None) -> bool:
    return cell is not None and cell.lower() not in _OFF


def tuple_of(text: str) -> tuple[int, ...] | None:
    """The whole numbers of a cell such as `(32, 8, 1)`, which a CSV has turned into text."""
    if not re.fullmatch(r"[(\[]-?\d{1,18}(, -?\d{1,18})*,?[)\]]", text) or re.fullmatch(r"\([^,]*\)", text):
        return None
    return tuple(int(number) for number in re.findall(r"-?\d+", text))


def index_of(cell: str | None) -> int | None:
    """A library's number for a solution. It may be negative, and only -1 means that there is none."""
    return int(cell) if cell and cell != "-1" and re.fullmatch(r"-?\d{1,15}", cell) else None


def value_of(cell: str | None, *, keep_floats: bool = False) -> Any:
    """A cell as the number or boolean that it spells, or else as text."""
    if cell is None or "_" in cell:
        return cell
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    try:
        number = float(cell)
    except ValueError:
        return cell
    whole = number.is_integer() and abs(number) < 2**53 and not (keep_floats and "." in cell)
    return int(number) if whole else number


def frozen(value: Any) -> Any:
    """A value of JSON or YAML as a cell that can be grouped and compared."""
    if isinstance(value, list):
        return tuple(map(frozen, value))
    return str(value) if isinstance(value, dict) else value


def spread_out(records: Cells, names: Iterable[str]) -> dict[str, Any]:
    """A column for each name, from a column of dicts in which rows that are alike share one."""
    _, first, places = np.unique(np.fromiter(map(id, records), np.intp), return_index=True, return_inverse=True)
    found = [record or {} for record in records[first]]
    return {name: np.array([record.get(name) for record in found], object)[places] for name in names}


def to_floats(cells: Cells, nan: float = math.nan) -> tuple[Floats, NDArray[np.bool_]]:
    """Numbers, and where there is other text. An empty cell is NaN, and a written NaN becomes `nan`."""
    try:
        numbers = cells.astype(float)
        return np.where(np.isnan(numbers), nan, numbers), np.zeros(cells.shape, bool)
    except ValueError:
        parsed = each(lambda cell: _to_float(cell, nan), cells.ravel()).reshape(cells.shape)
        bad = parsed == None  # noqa: E711
        return np.where(bad, math.nan, parsed).astype(float), bad


def _to_float(cell: str, nan: float) -> float | None:
    if clean(cell) is None:
        return math.nan
    if "nan" in cell.lower()[:6]:  # Windows writes -nan(ind)
        return nan
    try:
        return float(unicodedata.normalize("NFKC", cell))
    except ValueError:
        return None


def _letters(*cells: str | None) -> str | None:
    given = [cell.upper().rpartition("_OP_")[2] for cell in cells if cell]  # as in CUBLAS_OP_T
    letters = "".join(_TRANSPOSED.get(cell, cell) for cell in given)
    return letters if len(given) == len(cells) or letters not in "NTC" else None


def parameter_name(name: str) -> str:
    return f"param_{name}" if name in RESERVED_COLUMNS else name


class Sheet:
    """Methods take a column's possible keys, and use the first that is there. An absent column reads as empty."""

    def __init__(self, names: Sequence[str], cells: Any, lines: Sequence[int], report: Report) -> None:
        self.names = [name.strip() for name in names]
        self.keys = [key_of(name) for name in names]
        numeric = isinstance(cells, np.ndarray) and cells.dtype == float  # already converted
        self.cells: Cells = (cells if numeric else np.array(cells, dtype=object)).reshape(len(lines), len(names))
        self.lines, self.report = lines, report
        self.faults: dict[int, str] = {}  # by row
        places = list(enumerate(self.keys))[::-1]  # the first of equal keys counts, and an exact one before a retyped
        self._places = {compact(key): place for place, key in places} | {key: place for place, key in places}

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, key: str) -> bool:
        return self.place(key) is not None

    def place(self, *keys: str | int) -> int | None:
        known = self._places
        places = (key if isinstance(key, int) else known.get(key, known.get(compact(key))) for key in keys)
        return next((place for place in places if place is not None), None)

    def text(self, *keys: str | int) -> Cells:
        place = self.place(*keys)
        return np.full(len(self), None) if place is None else each(_text, self.cells[:, place])

    def apply(self, function: Callable[..., Any], *keys: str) -> Cells:
        """`function` of the text in several columns."""
        places = [self.place(key) for key in keys]
        present = [self.cells[:, place].tolist() for place in places if place is not None]

        def call(*cells: str) -> Any:
            given = iter(cells)
            return function(*(None if place is None else _whole(_text(next(given))) for place in places))

        return each(call, *present) if present else np.fromiter([call()], object).repeat(len(self))

    def values(self, *keys: str | int) -> Cells:
        return each(lambda cell: None if cell and _SHEET_ERROR.fullmatch(cell) else value_of(cell), self.text(*keys))

    def numbers(self, *keys: str | int, strict: Any = True, nan: float = math.nan) -> Floats:
        if (place := self.place(*keys)) is None:
            return np.full(len(self), math.nan)
        numbers, bad = to_floats(self.cells[:, place], nan)
        self.reject(bad & strict, "is not a number", place)
        return numbers

    def timing(self, *keys: str | int, strict: Any = True) -> Floats:
        """A time or a rate. A written NaN is a failed measurement, which an empty cell is not, so it becomes inf."""
        return self.numbers(*keys, strict=strict, nan=math.inf)

    def counts(self, *keys: str | int, required: bool = False, default: float = math.nan) -> Floats:
        if (place := self.place(*keys)) is None:
            return np.full(len(self), default)
        numbers = self.numbers(place)
        whole = (numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))
        self.reject(~whole & (required | ~np.isnan(numbers)), "is not a size or count", place)
        return np.where(whole, numbers, default)

    def leading(self, key: str) -> Floats:
        """A leading dimension, or another count for which tools write 0 or -1 to mean that there is none."""
        numbers = self.numbers(key, strict=False)
        return np.where((numbers > 0) & (numbers < 2**53) & (numbers == np.floor(numbers)), numbers, math.nan)

    def indices(self, *keys: str | int) -> Floats:
        """As `index_of`, for a column."""
        numbers = self.numbers(*keys)
        return np.where((numbers != -1) & (np.abs(numbers) < 2**53), np.floor(numbers), math.nan)

    def flags(self, *keys: str | int) -> NDArray[np.bool_]:
        return each(is_set, self.text(*keys)).astype(bool)

    def statuses(self, key: str, words: Mapping[str, str] = STATUS_WORDS) -> Cells:
        return self._meanings(key, words, STATUSES)

    def bases(self, key: str) -> Cells:
        return self._meanings(key, BASES, ("measured", "modelled"))

    def _meanings(self, key: str, words: Mapping[str, str], ours: Sequence[str]) -> Cells:
        meanings = self.apply(lambda cell: cell and words.get(verdict_of(cell) or "", "?"), key)
        self.reject(meanings == "?", f"is none of {', '.join(ours)}", self.place(key))
        return meanings

    def transposes(self, *keys: str) -> Cells:
        """From one column of two letters, or from two columns that each hold a letter or a boolean."""
        trans = self.apply(_letters, *keys)
        odd = each(lambda letters: bool(letters and not re.fullmatch("[NTC]{2}", letters)), trans).astype(bool)
        self.reject(odd, "the transposes of A and B must each be N, T or C")
        return trans

    def others(self, used: Iterable[str]) -> dict[str, int]:
        """The place of each column that is not among `used`. As in pandas, a name that comes again gets a number."""
        taken, found = set(map(self.place, used)), dict[str, int]()
        for at, (name, key) in enumerate(zip(self.names, self.keys, strict=True)):
            if at in taken or key == "unnamed:_0" or not (key or (at and any(self.text(at)))):
                continue
            repeats = self.names[:at].count(name)
            found[f"column {at + 1}" if not key else f"{name}.{repeats}" if repeats else name] = at
        return found

    def readings(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Mark extra columns as not being fork parameters."""
        named = {parameter_name(name): values for name, values in columns.items()}
        self.report.readings.update(dict.fromkeys(named))
        return named

    def reject(self, rows: Any, reason: str, place: int | None = None) -> None:
        for row in np.flatnonzero(rows).tolist():
            cell = "" if place is None else f"{self.names[place]} {str(self.cells[row, place]).strip()[:40]!r} "
            self.faults.setdefault(row, cell + reason)

    def kept(self) -> NDArray[np.intp]:
        """The rows that were not rejected. The others go into the report."""
        for row, reason in self.faults.items():
            self.report.leave_out(self.lines[row], reason)
        return np.delete(np.arange(len(self)), list(self.faults))

    def frame(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        frame = pd.DataFrame(dict(columns), index=pd.RangeIndex(len(self)))
        return frame.take(self.kept()) if self.faults else frame


def sheets(
    source: Source,
    is_header: Callable[[list[str]], bool],
    *,
    lines: Iterable[str] | None = None,
    is_row: Callable[[str], Any] | None = None,
    max_columns: int = MAX_COLUMNS,
) -> Iterator[Sheet]:
    """A file's table in pieces. Title rows are passed over, and a header may come again or change.

    `is_row` is for a table within a program's other output, which is counted and not listed.
    """
    names: list[str] = []
    rows: list[list[str]] = []
    numbers: list[int] = []
    passed = 0
    for number, line in enumerate(source.lines() if lines is None else lines, 1):
        if not line.strip(', \t"\x1a'):
            continue
        cells = split(line)
        header = not any(map(_NUMERIC.match, cells[:16])) and is_header(list(map(key_of, cells)))
        if rows and (header or len(rows) * len(names) > MAX_CELLS):
            yield Sheet(names, rows, numbers, source.report)
            rows, numbers = [], []
        if header:
            names = trimmed(cells)
            source.check_width(len(names), max_columns)
        elif not names or (is_row and not is_row(line)):
            passed += 1
        elif line.startswith("#") and not (_SHEET_ERROR.fullmatch(cells[0].strip()) and len(trimmed(cells)) > 1):
            if len(trimmed(cells)) < max(len(names) - 1, 2):
                passed += 1
            elif re.fullmatch(r"#\d+", cells[0]) and len(cells := trimmed(cells, len(names))) == len(names):
                rows.append(cells)
                numbers.append(number)
            else:
                source.report.leave_out(number, "a comment, though it has the cells of a row", line)
        elif cells[0].strip().lower() in _SUMMARIES:
            source.report.leave_out(number, "a summary of other rows", line)
        elif len(cells := trimmed(cells, len(names))) == len(names):
            rows.append(cells)
            numbers.append(number)
        else:
            source.report.leave_out(number, f"{len(cells)} values under {len(names)} names", line)
    if passed:
        source.report.note(f"passed over {passed:,} line(s) of titles, comments or other output.")
    if rows:
        yield Sheet(names, rows, numbers, source.report)
