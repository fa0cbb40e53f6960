"""Text for a terminal. What came from a file must not reach it as control codes."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence

import click

# Exit codes. As with diff, 1 is still an answer: a regression, or a run of which only a part succeeded.
FELL_SHORT, REFUSED, INTERRUPTED = 1, 2, 130

# Messages give the way out as Python's arguments. Here are the same as options.
_OPTIONS: dict[str, Callable[[re.Match[str]], str]] = {
    r"\b(column|default)s=\{([^{}]*)\}": lambda found: " ".join(
        f"--{found[1]} {shlex.quote(f'{name}={quoted or bare}')}"
        for name, _, quoted, bare in re.findall(r"""'(\w+)': (?:(['"])(.*?)\2|([^,]+))""", found[2])
    ),
    r"\bignore=\[([\w', ]*)\]": lambda found: " ".join(f"--ignore {name}" for name in re.findall(r"\w+", found[1])),
    r"\brow_major=(True|False)": lambda found: "--row-major" if found[1] == "True" else "--column-major",
    r"\bdecimal=(?=')": lambda found: "--decimal ",
    r"(?<=ass )(unit|device|git_version)=": lambda found: f"--{found[1].replace('_', '-')}",
}


def in_options(message: object) -> str:
    text = str(message)
    for pattern, option in _OPTIONS.items():
        text = re.sub(pattern, option, text)
    return text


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
