"""Options that several commands share."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gemmlab.errors import FormatError, InputError

if TYPE_CHECKING:
    from gemmlab.targets.base import Target

Command = TypeVar("Command", bound=Callable[..., Any])

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")


def target_options(command: Command) -> Command:
    """Adds `target`, `threads`, `dtype` and `trans`, each None unless it is given."""
    for option in (
        click.option("--trans", metavar="XY", help="How A and B are stored: NN (default), NT, TN or TT."),
        click.option("--dtype", metavar="TYPE", help="The type of the sizes given, such as f32 (default) or f64."),
        click.option("--threads", type=click.IntRange(1), metavar="N", help="CPU threads; by default, every core."),
        click.option("--target", metavar="NAME", help="cpu (default), or another name that gl.target takes."),
    ):
        command = option(command)
    return command


def chosen_target(name: str | None, threads: int | None) -> "Target":
    """The target, which is closed when the command ends."""
    from gemmlab.studies.setup import make_target

    target = make_target(name or "cpu", **given(threads=threads))
    click.get_current_context().call_on_close(target.close)
    return target


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def assignments(words: Sequence[str], *, lists: bool = False) -> dict[str, Any]:
    """`Name=value` words, with values read as YAML. With `lists`, each holds values parted by commas."""
    from gemmlab.formats.safe_yaml import load_yaml

    values: dict[str, Any] = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        if not name or not text:
            raise InputError(f"Cannot read {word!r}. Write it as NAME={'VALUE,VALUE' if lists else 'VALUE'}.")
        if name in values:
            raise InputError(f"{name} is given twice. Give it once.")
        values[name] = load_yaml(f"[{text}]" if lists else text, source=word)
    return values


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
