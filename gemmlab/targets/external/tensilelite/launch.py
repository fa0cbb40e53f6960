"""One run of the user's command, in a folder of its own, with no shell."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from gemmlab import host
from gemmlab.errors import InputError, MachineError, UnsupportedError
from gemmlab.files import PathLike, path_of
from gemmlab.targets.external.shell import is_plain, plain_temporary_folder, split_words

FOLDER = "tensilelite-runs"
POLL = 0.05  # seconds
GRACE = 5.0  # seconds for a wrapper to end its container or cancel its job, before it is killed
_PLACEHOLDERS = ("{config}", "{output}")


def checked_command(command: Any) -> list[str]:
    """The words of a command, with {config} and {output} where the two paths go."""
    words = split_words(command) if isinstance(command, str) else command
    words = [words] if isinstance(words, os.PathLike) else words
    if not isinstance(words, Sequence) or not words:
        raise InputError("Target 'tensilelite' runs your own TensileLite. Pass command= with the words that start it.")
    if not all(isinstance(word, str | os.PathLike | int) and "\0" not in str(word) for word in words):
        raise InputError(f"command is a list of words, such as ['Tensile', '--device', '1']; got {command!r:.80}.")
    words = [str(word) for word in words]
    words[0] = host.expand_home(words[0])
    placed = [name for name in _PLACEHOLDERS if any(name in word for word in words)]
    if len(placed) == 1:
        raise InputError(f"command has {placed[0]}, and needs both {{config}} and {{output}}, or neither.")
    if placed:
        return words
    # Tensile would take the paths for further values of this option.
    at = words.index("--global-parameters") if "--global-parameters" in words else len(words)
    return [*words[:at], *_PLACEHOLDERS, *words[at:]]


def checked_folder(folder: PathLike | None) -> Path:
    """Tensile writes the output path into a shell script without quotes."""
    if folder is None:
        return Path(os.getcwd() if is_plain(os.getcwd()) else plain_temporary_folder(), FOLDER)
    if not is_plain(path := path_of(folder).resolve()):
        raise InputError(
            f"Tensile cannot work in {path}, as it puts the path into a shell script without quotes. "
            "Pass folder= a path with no spaces, brackets or the like."
        )
    return path


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        hint = " Put the interpreter before a script that is not executable." if os.path.isfile(command[0]) else ""
        raise UnsupportedError(f"There is no program {command[0]!r} to run, here or on PATH.{hint}")


class Launch:
    """The folder is always new, since Tensile would leave an earlier run's results in an old one."""

    def __init__(self, command: Sequence[str], config: str, parent: Path) -> None:
        self.stopped = self.timed_out = False
        self._read = 0
        try:
            folder = _new_folder(parent)
            self.config, self.output, self.log = folder / "config.yaml", folder / "output", folder / "output.log"
            self.config.write_bytes(config.encode())
            paths = {"{config}": self.config, "{output}": self.output, "{folder}": parent}
            for name, path in paths.items():
                command = [word.replace(name, str(path)) for word in command]
            (folder / "command.txt").write_text(f"{host.command_line(command)}\n", encoding="utf-8")
            log = self.log.open("wb")
        except OSError as error:
            raise MachineError(f"Cannot write in {parent}: {error.strerror}. Pass folder= another.") from None
        # Its input is closed, as some releases ask questions. Its own lines must not lag behind its client's.
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
        with log:
            try:
                self._child = host.start_group(list(command), env=os.environ | {"PYTHONUNBUFFERED": "1"}, **streams)
            except OSError as error:
                raise MachineError(f"Cannot start {command[0]}: {error.strerror}.") from None

    def follow(self, halt: Callable[[], bool], timeout: float) -> Iterator[list[str]]:
        """The log's new lines as they come, until the command ends or must be ended."""
        deadline = time.monotonic() + timeout
        while not (self.stopped or self.timed_out):
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(POLL)
                return
            if lines := self.new_lines():
                yield lines
            self.stopped, self.timed_out = halt(), time.monotonic() > deadline

    def new_lines(self) -> list[str]:
        """Whole lines only, as the last number of a line that was cut short may have lost digits."""
        try:
            with self.log.open("rb") as stream:
                stream.seek(self._read)
                data = stream.read()
        except OSError as error:
            raise MachineError(f"Cannot read {self.log}: {error.strerror}.") from None
        data = data[: data.rfind(b"\n") + 1]
        self._read += len(data)
        return data.decode(errors="replace").splitlines()

    def other_logs(self) -> Iterator[str]:
        """The lines of any log that a batch job has written beside ours, or into the output folder."""
        paths = sorted([*self.log.parent.glob("*"), *self.output.glob("*")])
        for path in paths:
            if path.suffix in (".log", ".out") and path != self.log:
                with suppress(OSError), path.open(encoding="utf-8", errors="replace") as lines:
                    yield from (line for line in lines if line.endswith("\n"))

    def end(self) -> None:
        """End the command and all that it started. It is asked first, so that a wrapper can pass that on."""
        try:
            if self._child.poll() is None:
                host.terminate_group(self._child)
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(GRACE)
        finally:
            host.kill_group(self._child)
        with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver cannot die
            self._child.wait(GRACE)

    @property
    def status(self) -> int | None:
        return self._child.returncode


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    taken = (int(path.name[4:]) for path in parent.glob("run-*") if path.name[4:].isdecimal())
    numbers = count(max(taken, default=0) + 1)
    while True:
        with suppress(FileExistsError):  # another study shares the folder
            (folder := parent / f"run-{next(numbers):04}").mkdir()
            return folder
