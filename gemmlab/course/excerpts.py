"""Pieces of listings that are short enough for a page: alone, as a diff, or side by side."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from gemmlab.errors import InputError, unknown
from gemmlab.inspection.diff import Change, diff
from gemmlab.inspection.reading import Reading, Row
from gemmlab.kernels.listing import Line, Section

BACKGROUNDS = {"+": "rgba(46, 160, 67, 0.2)", "-": "rgba(248, 81, 73, 0.2)"}  # translucent, for either theme
CODE = "font: 11.5px/1.35 monospace; text-align: left; margin: 0; padding: 0; background: none"
COMMENT_COLUMN = 48
MOST_LINES = 32
CONTEXT = 3  # unchanged lines on either side of a change


@dataclass(frozen=True, repr=False)
class Excerpt:
    text: str
    markup: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.markup


def sections(listing: Section, name: str) -> list[Section]:
    """At least one, or a refusal that lists the names."""
    if found := listing.find(name):
        return found
    raise InputError(unknown("section", name, {row.op for row in Reading(listing).rows if row.kind == "section"}))


def own_lines(section: Section) -> Section:
    """The section with a mention of each one inside it, in place of that one's lines."""
    kept = [item for item in section.items if isinstance(item, Line) or item.items]
    items = [item if isinstance(item, Line) else Line(f"⟨{item.name}⟩", kind="directive") for item in kept]
    return Section(section.name, items=list(items))


def changes(old: Section, new: Section, *, most: int = 16, heading: str = "") -> Excerpt:
    """A diff that keeps the two ends of each run of more than `most` lines, and little of what is unchanged."""
    shown: list[Change] = []
    for sign, group in groupby(_diff(Reading(old), Reading(new)), key=lambda change: change.sign):
        run, (head, tail) = list(group), (CONTEXT if shown else 1, CONTEXT) if sign == " " else (most - 3, 3)
        if len(run) > head + tail + 1:
            run[head:-tail] = [Change(sign, Row("comment", 0, "", note=f"… {len(run) - head - tail} more lines"))]
        shown += run
    if len(shown) > MOST_LINES:
        shown[MOST_LINES - 1 :] = [Change(" ", Row("comment", 0, "", note="… and so on"))]
    lines = [(sign, f"{sign} {_code(row):<{COMMENT_COLUMN * bool(row.op)}}", _comment(row)) for sign, row in shown]
    text = "\n".join([heading, *(f"{code}{comment}".rstrip() for _, code, comment in lines)]).lstrip("\n")
    body = "".join(
        _block(code, comment, f"background: {BACKGROUNDS.get(sign, 'none')}") for sign, code, comment in lines
    )
    title = f'<p style="white-space: pre-wrap"><b>{html.escape(heading)}</b></p>' * bool(heading)
    return Excerpt(text, f'{title}<pre style="{CODE}">{body}</pre>')


def _diff(old: Reading, new: Reading) -> list[Change]:
    """Where lines were only added, say so: in unrolled code, a general diff can pair the wrong repeats."""
    waiting, found = [str(row) for row in reversed(old.rows)], []
    for row in new.rows:
        kept = waiting[-1:] == [str(row)]
        found.append(Change(" " if kept else "+", row))
        del waiting[len(waiting) - kept :]
    return diff(old, new) if waiting else found


def side_by_side(listings: Mapping[str, Section], *names: str) -> Excerpt:
    """A column for each listing, with these sections. A row begins at each heading and label that they share."""
    columns = [_rows(listing, names) for listing in listings.values()]
    shared = set.intersection(*({row.op for row in rows if row.kind in ("section", "label")} for rows in columns))
    cells = [list(_cut(rows, shared)) for rows in columns]
    rule = "vertical-align: top; text-align: left; padding: 2px 6px; border: 1px solid rgba(128, 128, 128, 0.3)"
    widths = [sum(len(_code(row) + _comment(row)) for row in rows) / len(rows) + COMMENT_COLUMN / 4 for rows in columns]
    header = "".join(
        f'<th style="{rule}; width: {width / sum(widths):.0%}">{html.escape(name)}</th>'
        for name, width in zip(listings, widths, strict=True)
    )
    body = "".join(
        '<tr style="background: none">' + "".join(f'<td style="{rule}">{_cell(cell)}</td>' for cell in row) + "</tr>"
        for row in zip(*cells, strict=True)
    )
    text = "\n".join("\n".join([name, *map(_code, rows)]) for name, rows in zip(listings, columns, strict=True))
    return Excerpt(text, f'<table style="table-layout: fixed; width: 100%"><tr>{header}</tr>{body}</table>')


def _rows(listing: Section, names: Sequence[str]) -> list[Row]:
    chosen = (own_lines(sections(listing, name)[0]) for name in names)
    return [row for section in chosen for row in Reading(section).rows]


def _cut(rows: list[Row], shared: set[str]) -> Iterator[list[Row]]:
    starts = [at for at, row in enumerate(rows) if row.kind in ("section", "label") and row.op in shared]
    return (rows[start:stop] for start, stop in pairwise([*starts, len(rows)]))


def _cell(rows: Iterable[Row]) -> str:
    hanging = "white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere; padding-left: 4ch; text-indent: -4ch"
    bold = {"section": "; font-weight: bold", "label": "; font-weight: bold"}
    body = "".join(_block(_code(row), _comment(row), hanging + bold.get(row.kind, "")) for row in rows)
    return f'<pre style="{CODE}">{body}</pre>'


def _block(code: str, comment: str, style: str) -> str:
    dimmed = f'<i style="opacity: 0.6">{html.escape(comment)}</i>' * bool(comment)
    return f'<span style="display: block; {style}">{html.escape(code)}{dimmed}\n</span>'


def _code(row: Row) -> str:
    return {"section": f"---- {row.op}", "label": f"{row.op}:"}.get(row.kind, f"  {row}")


def _comment(row: Row) -> str:
    return f" // {row.note}" if row.note and row.op else row.note
