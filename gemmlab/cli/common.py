"""What the commands share: exit codes, terminal output, options, and the reading of their arguments."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from gemmlab import host
from gemmlab.errors import FormatError, InputError
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from gemmlab.targets.base import Target

Decorator = Callable[[Any], Any]

# Exit codes. As with diff, 1 is still an answer: a regression, or a run of which only a part succeeded.
FELL_SHORT, REFUSED, INTERRUPTED = 1, 2, 130

# Messages give the way out as Python's arguments. Here are the same as options.
_OPTIONS: dict[str, Callable[[re.Match[str]], str]] = {
    r"\b(column|default|role)s=\{([^{}]*)\}": lambda found: " ".join(
        f"--{found[1]} {host.command_line([f'{name}={quoted or bare}'])}"
        for _, name, _, quoted, bare in re.findall(r"""(['"])(.+?)\1: (?:(['"])(.*?)\3|([^,]+))""", found[2])
    ),
    r"\bignore=\[([\w', ]*)\]": lambda found: " ".join(f"--ignore {name}" for name in re.findall(r"\w+", found[1])),
    r"\brow_major=(True|False)": lambda found: "--row-major" if found[1] == "True" else "--column-major",
    r"\b(decimal|unit)=(?=')": lambda found: f"--{found[1]} ",
    r"(?<=ass )(unit|baseline|device|git_version|release|folder|timeout|command)=": lambda found: (
        f"--{found[1].replace('_', '-')}"
    ),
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


def _printable(text: str) -> str:
    """What came from a file must not reach the terminal as control codes."""
    return "\n".join(map(printable, text.split("\n")))


# Options


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator. --help lists them in this order."""
    return lambda command: reduce(lambda wrapped, option: option(wrapped), reversed(decorators), command)


def _mapping_option(flag: str, name: str, metavar: str, meaning: str) -> Decorator:
    def mapping(context: click.Context, option: click.Parameter, words: Sequence[str]) -> dict[str, Any] | None:
        counts = name == "defaults"  # a heading stays text, even if it is a number
        return {k: int(text) if counts and text.isdecimal() else text for k, text in _pairs(words).items()} or None

    return click.option(flag, name, multiple=True, metavar=metavar, help=meaning, callback=mapping)


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")
release_option = click.option("--release", metavar="YEAR", help="Write for hipBLASLt and TensileLite of 2024 or 2026.")
sizes_option = click.option(
    "--sizes", metavar="FILE", help="The second file of a config in Tensile's alternate format."
)
config_option = click.option(
    "--config", metavar="FILE", help="The Tensile config of the results, whose fork parameters to join."
)
rows_option = click.option("--rows", type=click.IntRange(1), default=20, metavar="N", help="Problems to list (20).")
# `target`, `threads`, `dtype`, `trans` and `epilogue`, each None unless it is given
target_options = together(
    click.option("--target", metavar="NAME", help="cpu (default), or another name that gl.target takes."),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="CPU threads; by default, every core."),
    click.option("--dtype", metavar="TYPE", help="The sizes' type; by default f32 on a CPU and bf16 on a GPU."),
    click.option("--trans", metavar="XY", help="How A and B are stored: NN (default), NT, TN or TT."),
    click.option(
        "--epilogue",
        metavar="FEATURES",
        help="What to fuse, such as bias+gelu, swiglu or scale_ab+rowwise. With bare, nothing is.",
    ),
)
# The keyword arguments of `gl.read_bench`
reading_options = together(
    _mapping_option("--column", "columns", "OURS=THEIRS", "A column of an unknown CSV, such as ms=Elapsed."),
    _mapping_option("--default", "defaults", "FIELD=VALUE", "What the file leaves out, such as dtype=f16."),
    _mapping_option("--role", "roles", "COLUMN=ROLE", "What a further column is: problem, solution or reading."),
    click.option("--unit", help="The unit of a Triton report or library logic that states none."),
    click.option("--row-major/--column-major", default=None, help="Overrule a CSV's usual order of m and n."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if numbers could be either."),
)


# Arguments


def chosen_target(name: str | None, threads: int | None, **options: Any) -> "Target":
    """The target, which is closed when the command ends."""
    from gemmlab.targets.registry import target as make_target

    target = make_target(name or "cpu", **given(threads=threads), **options)
    click.get_current_context().call_on_close(target.close)
    return target


def problem_on(target: "Target", size: str, fields: dict[str, str]) -> Problem:
    """Unless `fields` gives a type, it is the target's default."""
    problem = Problem.parse(size, **{"dtype": target.default_dtype} | fields)
    return replace(problem, epilogue=Epilogue.parse(fields["epilogue"]).text) if "epilogue" in fields else problem


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def assignments(words: Sequence[str], *, lists: bool = False) -> dict[str, Any]:
    """`Name=value` words, with values read as YAML. With `lists`, each holds values parted by commas."""
    from gemmlab.formats.safe_yaml import load_yaml

    texts = _pairs(words).items()
    return {name: load_yaml(f"[{text}]" if lists else text, source=f"{name}={text}") for name, text in texts}


def _pairs(words: Sequence[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        if not name or not text:
            raise InputError(f"Cannot read {word!r}. Write it as NAME=VALUE.")
        if name in texts:
            raise InputError(f"{name} is given twice. Give it once.")
        texts[name] = text
    return texts


def require_writable(path: str | None, overwrite: bool) -> None:
    """Refuse an output before the work is done, not after."""
    if path is None:
        return
    if os.path.isdir(path):
        raise FormatError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise FormatError(f"{path} exists already. Choose another name, or add --overwrite.")
    if not os.access(folder := os.path.dirname(path) or ".", os.W_OK) and not os.path.exists(path):
        raise FormatError(f"Cannot write {path}: the folder {folder} is missing or read-only.")


def is_study(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(15) == b"SQLite format 3"


def refuse_library(path: str | None) -> None:
    """For `--study`, which would call a library a damaged database."""
    from gemmlab.formats.detect import is_library

    if path and not is_study(path) and is_library(path):
        raise InputError(
            f"{path} is a library, and --study takes a study. `gemmlab export` writes a library's kernels."
        )


def read_table(paths: Sequence[str], **options: Any) -> "pd.DataFrame":
    """The results of one study, the winners of one library, or benchmark files. `-` is standard input."""
    from gemmlab.formats.detect import is_library

    if len(paths) == 1 and is_study(paths[0]):
        from gemmlab.study import Study

        return Study.open(paths[0]).results
    if len(paths) == 1 and is_library(paths[0]):
        from gemmlab.library import Library
        from gemmlab.library.file import read_library

        data, target = read_library(paths[0])
        winners = Library(target, data).to_frame()
        return winners.assign(status=winners["us"].notna().map({True: "ok", False: "untimed"}))
    from gemmlab.formats.bench import read_bench

    return read_bench([sys.stdin.buffer if path == "-" else path for path in paths], **options)
