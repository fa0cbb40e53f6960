"""Text for a terminal. What came from a file must not reach it as control codes."""

from collections.abc import Mapping, Sequence

import click

# Exit codes. As with diff, 1 is still an answer: a regression, or a run of which only a part succeeded.
FELL_SHORT, REFUSED, INTERRUPTED = 1, 2, 130


def say(text: str = "") -> None:
    """A result, on standard output."""
    click.echo(_printable(text))


def note(text: str) -> None:
    """Anything else, on standard error."""
    click.echo(_printable(text), err=True)


def grid(rows: Sequence[Mapping[str, str]], left: Sequence[str]) -> str:
    """Rows under their headings. Columns are aligned right, but for those in `left`; empty ones are left out."""
    headings = [name for name in dict.fromkeys(name for row in rows for name in row) if any(r.get(name) for r in rows)]
    lines = [dict(zip(headings, headings, strict=True)), *rows]
    layout = {
        name: f"{'<' if name in left else '>'}{max(len(row.get(name, '')) for row in lines)}" for name in headings
    }
    return "\n".join("  ".join(f"{row.get(name, ''):{layout[name]}}" for name in headings).rstrip() for row in lines)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
