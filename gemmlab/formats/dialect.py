"""Spreadsheets' ways of writing a table, turned back into commas and decimal points."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from gemmlab.errors import FormatError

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
        return "."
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
