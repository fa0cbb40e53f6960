"""Counts, lists, cells and tables as they are written in messages, and the progress bar."""

import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")
_enclosing = ContextVar[Callable[[str], None] | None]("enclosing", default=None)  # adds to the caption of an open bar


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,024 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def times_of(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def sized(count: float) -> str:
    """Bytes, as in "48 KiB"."""
    scale, unit = next((step for step in ((1 << 20, "MiB"), (1 << 10, "KiB")) if count >= step[0]), (1, "B"))
    return f"{count / scale:,.0f} {unit}" if count / scale >= 100 else f"{count / scale:.3g} {unit}"


def listed(words: Sequence[str], total: int | None = None) -> str:
    """The first four words, and how many more of the `total` there are."""
    text = ", ".join(words[:4]) or "none"
    more = (len(words) if total is None else total) - len(words[:4])
    return f"{text} and {more} more" if more > 0 else text


def shown(value: Any) -> str:
    """A cell as text. An empty cell elsewhere in its column turns a whole number into a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def clipped(text: str, limit: int) -> str:
    """Kernel names differ at their ends, so a long one loses its middle."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit - limit // 2 - 1) :]}"


def printable(text: str) -> str:
    """With a space for each control code."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def grid(rows: Sequence[Mapping[str, str]], left: Container[str]) -> str:
    """Rows under their headings. Columns are aligned right, but for those in `left`; empty ones are left out."""
    headings = [name for name in dict.fromkeys(name for row in rows for name in row) if any(r.get(name) for r in rows)]
    lines = [dict(zip(headings, headings, strict=True)), *rows]
    layout = {
        name: f"{'<' if name in left else '>'}{max(len(row.get(name, '')) for row in lines)}" for name in headings
    }
    texts = ("  ".join(f"{row.get(name, ''):{layout[name]}}" for name in headings) for row in lines)
    return "\n".join(printable(text).rstrip() for text in texts)


def without_codes(output: str) -> str:
    """A program's output without its colours and other control codes. Tabs and newlines stay."""
    return re.sub(r"\x1b\[[\d;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", output)


@contextmanager
def text_bar(show: bool | None, *, delay: float = 0) -> Iterator[Callable[[float, str], None] | None]:
    """Yields what redraws it with a share and a caption, or None. By default it shows in notebooks and terminals.

    A text bar, unlike a widget, leaves nothing broken in a saved notebook.
    """
    notebook = "ipykernel" in sys.modules and type(sys.stdout).__module__.startswith("ipykernel")
    if not ((notebook or sys.stderr.isatty()) if show is None else show):
        yield None
        return
    from tqdm import tqdm

    stream, layout = sys.stdout if notebook else sys.stderr, "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with tqdm(total=1.0, file=stream, bar_format=layout, leave=False, mininterval=0.2, miniters=0, delay=delay) as bar:

        def redraw(done: float, caption: str) -> None:
            bar.set_description_str(caption, refresh=False)
            bar.update(min(done, 1.0) - bar.n)

        yield redraw


def with_progress(items: Iterable[Item], doing: str, total: int) -> Iterator[Item]:
    """A loop's items, with a bar after a second. A notebook can redraw only one line, so an inner loop shares it."""
    enclosing = _enclosing.get()
    with text_bar(False if enclosing else None, delay=1) as redraw:

        def report(index: int, detail: str) -> None:
            caption = f"{doing}, {index + 1:,} of {total:,}. {detail}".rstrip()
            if enclosing:
                enclosing(caption)
            elif redraw:
                redraw(index / total, caption)

        try:
            for index, item in enumerate(items):
                report(index, "")
                _enclosing.set(partial(report, index))
                yield item
        finally:
            _enclosing.set(enclosing)
