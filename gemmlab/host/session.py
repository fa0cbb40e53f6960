"""The user's session: who they are, what they can see, and how they write a command."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

PROGRAM_SUFFIX = ".exe" if sys.platform == "win32" else ""
BACKSLASH_ESCAPES = sys.platform != "win32"  # in a command. On Windows it parts a path's folders.


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def expand_home(path: str | os.PathLike[str]) -> str:
    """As in a shell, a ~name that is nobody's stays as it is. On Windows, Python would take any name for a user's."""
    first = next(iter(Path(path).parts), "")
    return os.path.expanduser(path) if first == "~" or os.path.isdir(os.path.expanduser(first)) else os.fspath(path)


def has_display() -> bool:
    """Without one, Python would open a text browser over whatever the terminal shows."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def command_line(words: Sequence[str]) -> str:
    """The words, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def shared_temporary_folder() -> str:
    """One that any user may write in. Its path has no user's name, and so no space."""
    return os.environ.get("PROGRAMDATA", r"C:\ProgramData") if sys.platform == "win32" else "/tmp"
