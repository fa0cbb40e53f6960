"""Pieces of listings that are short enough for a page: alone, as a diff, or side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from markupsafe import Markup

from gemmlab.errors import InputError, unknown
from gemmlab.inspection.diff import Change, diff
from gemmlab.inspection.listing import ListingIndex, ListingRow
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
    raise InputError(unknown("section", name, {row.op for row in ListingIndex(listing).rows if row.kind == "section"}))


def own_lines(section: Section) -> Section:
    """The section with a mention of each one inside it, in place of that one's lines."""
    kept = [item for item in section.items if isinstance(item, Line) or item.items]
    items = [item if isinstance(item, Line) else Line(f"⟨{item.name}⟩", kind="directive") for item in kept]
    return Section(section.name, items=list(items))


def changes(old: Section, new: Section, *, most: int = 16, heading: str = "") -> Excerpt:
    """A diff that keeps the two ends of each run of more than `most` lines, and little of what is unchanged."""
    shown: list[Change] = []
    for sign, group in groupby(_diff(ListingIndex(old), ListingIndex(new)), key=lambda change: change.sign):
        run, (head, tail) = list(group), (CONTEXT if shown else 1, CONTEXT) if sign == " " else (most - 3, 3)
        if len(run) > head + tail + 1:
            run[head:-tail] = [
                Change(sign, ListingRow("comment", 0, "", note=f"… {len(run) - head - tail} more lines"))
            ]
        shown += run
    if len(shown) > MOST_LINES:
        shown[MOST_LINES - 1 :] = [Change(" ", ListingRow("comment", 0, "", note="… and so on"))]
    lines = [(sign, f"{sign} {_code(row):<{COMMENT_COLUMN if row.op else 0}}", _comment(row)) for sign, row in shown]
    text = "\n".join([heading, *(f"{code}{comment}".rstrip() for _, code, comment in lines)]).lstrip("\n")
    blocks = (_block(code, comment, f"background: {BACKGROUNDS.get(sign, 'none')}") for sign, code, comment in lines)
    title = _tag("p", "white-space: pre-wrap", [Markup("<b>{}</b>").format(heading)]) if heading else ""
    return Excerpt(text, title + _tag("pre", CODE, blocks))


def _diff(old: ListingIndex, new: ListingIndex) -> list[Change]:
    """Where lines were only added, say so: in unrolled code, a general diff can pair the wrong repeats."""
    waiting, found = [str(row) for row in reversed(old.rows)], []
    for row in new.rows:
        kept = waiting[-1:] == [str(row)]
        found.append(Change(" " if kept else "+", row))
        if kept:
            waiting.pop()
    return diff(old, new) if waiting else found


def side_by_side(listings: Mapping[str, Section], *names: str) -> Excerpt:
    """A column for each listing, with these sections. A row begins at each heading and label that they share."""
    columns = [_rows(listing, names) for listing in listings.values()]
    shared = set.intersection(*({row.op for row in rows if row.kind in ("section", "label")} for rows in columns))
    cells = [list(_cut(rows, shared)) for rows in columns]
    rule = "vertical-align: top; text-align: left; padding: 2px 6px; border: 1px solid rgba(128, 128, 128, 0.3)"
    widths = [sum(len(_code(row) + _comment(row)) for row in rows) / len(rows) + COMMENT_COLUMN / 4 for rows in columns]
    shares = zip(listings, (width / sum(widths) for width in widths), strict=True)
    header = _tag("tr", "", (_tag("th", f"{rule}; width: {share:.0%}", [name]) for name, share in shares))
    body = [
        _tag("tr", "background: none", (_tag("td", rule, [_cell(cell)]) for cell in row))
        for row in zip(*cells, strict=True)
    ]
    text = "\n".join("\n".join([name, *map(_code, rows)]) for name, rows in zip(listings, columns, strict=True))
    return Excerpt(text, _tag("table", "table-layout: fixed; width: 100%", [header, *body]))


def _rows(listing: Section, names: Sequence[str]) -> list[ListingRow]:
    chosen = (own_lines(sections(listing, name)[0]) for name in names)
    return [row for section in chosen for row in ListingIndex(section).rows]


def _cut(rows: list[ListingRow], shared: set[str]) -> Iterator[list[ListingRow]]:
    starts = [at for at, row in enumerate(rows) if row.kind in ("section", "label") and row.op in shared]
    return (rows[start:stop] for start, stop in pairwise([*starts, len(rows)]))


def _cell(rows: Iterable[ListingRow]) -> Markup:
    hanging = (
        "white-space: pre-wrap; word-break: normal; word-wrap: break-word; padding-left: 2.4em; text-indent: -2.4em"
    )
    bold = {"section": "; font-weight: bold", "label": "; font-weight: bold"}
    return _tag("pre", CODE, (_block(_code(row), _comment(row), hanging + bold.get(row.kind, "")) for row in rows))


def _block(code: str, comment: str, style: str) -> Markup:
    dimmed = _tag("i", "opacity: 0.6", [comment]) if comment else ""
    return _tag("span", f"display: block; {style}", [code, dimmed, "\n"])


def _tag(name: str, style: str, children: Iterable[str]) -> Markup:
    return Markup('<{0} style="{1}">{2}</{0}>').format(name, style, Markup().join(children))


def _code(row: ListingRow) -> str:
    return {"section": f"---- {row.op}", "label": f"{row.op}:"}.get(row.kind, f"  {row}")


def _comment(row: ListingRow) -> str:
    return f" // {row.note}" if row.note and row.op else row.note
