"""Options that several commands share."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gemmlab.errors import FormatError, InputError
from gemmlab.gemm.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

    from gemmlab.targets.base import Target

Command = TypeVar("Command", bound=Callable[..., Any])

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")

rows_option = click.option("--rows", type=click.IntRange(1), default=20, metavar="N", help="Problems to list (20).")


def target_options(command: Command) -> Command:
    """Adds `target`, `threads`, `dtype` and `trans`, each None unless it is given."""
    for option in (
        click.option("--trans", metavar="XY", help="How A and B are stored: NN (default), NT, TN or TT."),
        click.option("--dtype", metavar="TYPE", help="The sizes' type; by default f32 on a CPU and bf16 on a GPU."),
        click.option("--threads", type=click.IntRange(1), metavar="N", help="CPU threads; by default, every core."),
        click.option("--target", metavar="NAME", help="cpu (default), or another name that gl.target takes."),
    ):
        command = option(command)
    return command


def reading_options(command: Command) -> Command:
    """Adds the keyword arguments of `gl.read_bench`."""
    for option in (
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if numbers could be either."),
        click.option("--row-major/--column-major", default=None, help="Overrule a CSV's usual order of m and n."),
        click.option("--unit", help="The unit of a Triton report that states none."),
        _mapping_option("--default", "defaults", "FIELD=VALUE", "What the file leaves out, such as dtype=f16."),
        _mapping_option("--column", "columns", "OURS=THEIRS", "A column of an unknown CSV, such as ms=Elapsed."),
    ):
        command = option(command)
    return command


def _mapping_option(flag: str, name: str, metavar: str, meaning: str) -> Callable[[Command], Command]:
    def mapping(context: click.Context, option: click.Parameter, words: Sequence[str]) -> dict[str, Any] | None:
        counts = name == "defaults"  # a heading stays text, even if it is a number
        return {k: int(text) if counts and text.isdecimal() else text for k, text in _pairs(words).items()} or None

    return click.option(flag, name, multiple=True, metavar=metavar, help=meaning, callback=mapping)


def chosen_target(name: str | None, threads: int | None) -> "Target":
    """The target, which is closed when the command ends."""
    from gemmlab.targets.registry import target as make_target

    target = make_target(name or "cpu", **given(threads=threads))
    click.get_current_context().call_on_close(target.close)
    return target


def problem_on(target: "Target", size: str, fields: dict[str, str]) -> Problem:
    """Unless `fields` gives a type, it is the target's default."""
    return Problem.parse(size, **{"dtype": target.default_dtype} | fields)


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
