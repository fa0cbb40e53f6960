"""Commands without a shell, and paths that are safe in the shells which other programs start."""

import os
import re
import shlex
import tempfile

from gemmlab import host
from gemmlab.errors import InputError

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#.*""")
_BACKSLASH = re.compile(r"""\\|((?<!\S)'[^']*')""")  # or else a word in single quotes, where it escapes nothing


def split_words(command: str) -> list[str]:
    """The words as a shell would split them. Whatever else a shell would do is refused, not passed on."""
    text = command if host.BACKSLASH_ESCAPES else _BACKSLASH.sub(lambda part: part[1] or 2 * part[0], command)
    text = _QUOTED.sub(lambda part: "" if part[0].startswith("#") else part[0], text)
    if syntax := re.search(r"[|&;<>`$\0]", _QUOTED.sub("", text)):
        raise InputError(f"{syntax[0]!r} needs a shell, and none is used. Remove it, or put it in quotes.")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"Cannot split {command.strip()[:60]!r} into arguments: {error}.") from None


def is_plain(path: str | os.PathLike[str]) -> bool:
    """Whether a shell leaves the path as it is, even without quotes."""
    return bool(re.fullmatch(r"[\w./][-\w./+@,:]*", os.fspath(path).replace(os.sep, "/")))


def plain_temporary_folder() -> str:
    return tempfile.gettempdir() if is_plain(tempfile.gettempdir()) else host.shared_temporary_folder()
