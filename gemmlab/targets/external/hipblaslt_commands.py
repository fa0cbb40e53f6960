"""What to ask of hipblaslt-bench: arguments, a YAML list or a file of command lines, read without a shell."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gemmlab.errors import FormatError, InputError
from gemmlab.files import PathLike, read_text
from gemmlab.formats.report import Report

NAME = "hipblaslt-bench"
MAX_BYTES = 256 << 20  # of a file of commands, or of one line of output
_CALL = re.compile(r"\s*(?:(\d+)\s+)?((?:\w+=\S*\s+)*)(?:\S*hipblaslt-bench(?!\S)|(?=--?[a-z]))(.*)")
_SETTING = re.compile(r"(HIPBLASLT_\w+|TENSILE_\w+|\w+_VISIBLE_DEVICES)=")  # a file must not set LD_PRELOAD
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#.*""")


class Command(NamedTuple):
    arguments: tuple[str, ...]
    settings: tuple[tuple[str, str], ...] = ()


def _words(arguments: Any) -> tuple[str, ...]:
    """Arguments split as a shell would split them. Whatever else a shell would do is refused, not passed on."""
    if not isinstance(arguments, str):
        if not isinstance(arguments, Sequence):
            raise InputError(f"arguments is text or a list, got {arguments!r}. Pass a file as yaml= or commands=.")
        return tuple(map(str, arguments))
    text = _QUOTED.sub(lambda part: "" if part[0].startswith("#") else part[0], arguments)
    if syntax := re.search(r"[|&;<>`$\0]", _QUOTED.sub("", text)):
        raise InputError(f"{syntax[0]!r} needs a shell, and none is used. Remove it, or put it in quotes.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"Cannot split {arguments.strip()[:60]!r} into arguments: {error}.") from None
    return tuple(words[1:] if words and os.path.basename(words[0]) == NAME else words)


def plan(arguments: Any, yaml: PathLike | None, commands: PathLike | None, report: Report) -> Counter[Command]:
    """Each distinct command, and how often it was asked for: a log of calls repeats a line for every call."""
    shared = _words(arguments)
    if yaml and commands:
        raise InputError("Pass either a YAML list of problems or a file of commands, not both.")
    if yaml:
        read_text(yaml, limit=MAX_BYTES)
        return Counter([Command(("--yaml", os.path.expanduser(yaml), *shared))])
    if not commands:
        if not shared:
            raise InputError("Nothing to run. Pass arguments such as '-m 512 -n 512 -k 512', a YAML list or commands.")
        return Counter([Command(shared)])
    planned, known = Counter[Command](), dict[str, Command]()
    for number, line in _joined(read_text(commands, limit=MAX_BYTES)):
        if call := _CALL.fullmatch(line):
            try:
                known[line] = known.get(line) or Command((*_words(call[3]), *shared), _settings(call[2]))
            except InputError as error:
                raise FormatError(f"{report.file}, line {number}: {error}") from None
            planned[known[line]] += int(call[1] or 1)  # `uniq -c` puts the count first
        elif line.strip() and not line.lstrip().startswith("#"):
            report.leave_out(number, f"not a {NAME} command, so it was not run", line)
    if not planned:
        raise FormatError(f"{report.file} has no line that starts with {NAME} or with one of its options.")
    return planned


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, each joined to the next if it ends in a backslash."""
    number = 1
    for line in re.split(r"(?<!\\)\n", text):
        yield number, line.replace("\\\n", "")
        number += 1 + line.count("\n")


def _settings(text: str) -> tuple[tuple[str, str], ...]:
    for word in _words(text):
        if not _SETTING.match(word):
            raise InputError(f"A file of commands may not set {word.partition('=')[0]}. Set it in the environment.")
    return tuple((name, value) for name, _, value in (word.partition("=") for word in _words(text)))
