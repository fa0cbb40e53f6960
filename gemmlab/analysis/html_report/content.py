"""What a report is made of: sections of sentences, figures and tables, and how they write numbers and names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from gemmlab.analysis.problems import call_counts, distinctive, labels
from gemmlab.analysis.scores import Floats, Ints, Scores
from gemmlab.caching import cached_property
from gemmlab.text import clipped

MOST_ROWS = 20_000  # beyond this a browser is slow to open and sort a table
LONGEST_NAME, LONGEST_SHOWN = 2000, 160


class Cell(NamedTuple):
    text: str
    full: str = ""  # what the text is short for
    bar: str = ""  # how much of the cell a bar fills
    under: "Cell | None" = None  # names, on a line of their own


class Column(NamedTuple):
    heading: str
    kind: str  # number, problem, name, text or prose
    cells: list[Cell]


class Table(NamedTuple):
    caption: str
    columns: list[Column]
    marks: list[str]  # each row's class
    total: int

    @classmethod
    def of(cls, caption: str, *columns: Column | None, marks: Iterable[str] = ()) -> "Table":
        """Without the columns that are empty."""
        kept = [column for column in columns if column and any(cell.text for cell in column.cells)]
        total = len(kept[0].cells) if kept else 0
        return cls(caption, kept, (list(marks) or [""] * total)[:MOST_ROWS], total)

    @property
    def rows(self) -> Iterable[tuple[str, Iterable[tuple[Column, Cell]]]]:
        for number, mark in enumerate(self.marks):
            yield mark, ((column, column.cells[number]) for column in self.columns)


class Facts(NamedTuple):
    """Short texts under their headings."""

    caption: str
    lines: dict[str, list[str]]


Part = str | Markup | Table | Facts  # a string is a paragraph, and Markup a figure


@dataclass(frozen=True)
class Section:
    """`answer` is its part of the report's opening: a sentence, then any that qualify it."""

    answer: Sequence[str] = ()
    body: Sequence[Part] = ()
    why_not: str = ""
    alarming: bool = False
    key: str = ""
    title: str = ""


@dataclass(frozen=True, eq=False)
class Results:
    """The scores of one basis, and what several sections need of them."""

    scores: Scores
    basis: str

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array(labels(self.scores.problems) if len(self.scores.problems) else [], dtype=object)

    @cached_property
    def solved(self) -> Ints:
        return np.flatnonzero(self.scores.winner >= 0)

    @cached_property
    def calls(self) -> Floats | None:
        return call_counts(self.scores)

    def names(self, entries: Ints) -> list[str]:
        """Empty where an entry is -1, or the table names no solution."""
        return list(np.append(self.scores.names, "")[entries]) if self.scores.named else [""] * len(entries)

    def short(self, *more: pd.Series) -> dict[str, str]:
        """Each solution's name without the words that all of them share, and all of some `more`."""
        names = list(
            dict.fromkeys([*pd.unique(self.scores.names), *(str(name) for each in more for name in each.dropna())])
        )
        return dict(zip(names, distinctive(names), strict=True))

    def caption(self, text: str) -> str:
        return f"{text} ({self.basis})" if self.basis else text


def solutions(heading: str, short: Mapping[str, str], *sides: Iterable[Any]) -> Column:
    """Shortened names. Of two sides, a cell has both where they differ."""
    cells = []
    for row in zip(*sides, strict=True):
        names = list(dict.fromkeys(str(name) for name in row if not pd.isna(name)))
        text = " → ".join(clipped(short.get(name, name), LONGEST_SHOWN) for name in names)
        full = " → ".join(clipped(name, LONGEST_NAME) for name in names)
        cells.append(Cell(text, "" if text == full else full))
    return Column(heading, "name", cells)


def texts(heading: str, values: Iterable[Any], kind: str = "text") -> Column:
    return Column(
        heading, kind, [Cell("" if pd.isna(value) else clipped(str(value), LONGEST_NAME)) for value in values]
    )


def numbers(heading: str, values: Any, form: Callable[[float], str] | None = None, *, bars: bool = False) -> Column:
    values = pd.Series(values).to_numpy(dtype=float, na_value=np.nan)
    known, cells = np.isfinite(values), []
    top = np.abs(values[known]).max(initial=0) if bars else 0
    for value, is_known in zip(values.tolist(), known, strict=True):
        bar = f"{abs(value) / top:.0%}" if top and is_known else ""
        cells.append(Cell((form or number)(value) if is_known else "", bar=bar))
    return Column(heading, "number", cells)


def number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = 2 - int(np.floor(np.log10(abs(value)))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 9)}f}"


def whole(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else number(value)


def ratio(value: float) -> str:
    return f"{value:.3f}×" if 0.1 <= value < 10 else f"{number(value)}×"


def percent(share: float) -> str:
    return f"{share:.1%}"


def duration(us: float) -> str:
    scale, unit = next((step for step in ((1e6, "s"), (1e3, "ms")) if abs(us) >= step[0]), (1, "µs"))
    return f"{number(us / scale)} {unit}"


def rate(gflops: float) -> str:
    return f"{number(gflops / 1000)} TFLOPS" if gflops >= 5000 else f"{number(gflops)} GFLOPS"


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def agreeing(count: int, one: str, several: str) -> str:
    """A count and its verb, as in "1 is" and "2 are"."""
    return f"{count:,} {one if count == 1 else several}"
