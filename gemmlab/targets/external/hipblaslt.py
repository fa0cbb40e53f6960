"""Running the user's hipblaslt-bench: reading its commands without a shell, and its output as it arrives."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from math import inf
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd

from gemmlab import host
from gemmlab.checks import checked_rate
from gemmlab.errors import FormatError, InputError, KernelError, UnsupportedError, warn_caller
from gemmlab.files import PathLike, path_of, read_text
from gemmlab.formats.assemble import stack
from gemmlab.formats.hipblaslt.bench import BenchParser
from gemmlab.formats.hipblaslt.options import entry_settings, with_settings
from gemmlab.formats.report import Report, attach, warn_of
from gemmlab.gemm.table import FIRST_CHOICE
from gemmlab.targets.external.shell import is_plain, plain_temporary_folder, split_words
from gemmlab.text import without_codes

_STDERR_BYTES = 4000  # the end of stderr that a failure shows
NAME = "hipblaslt-bench"
MAX_BYTES = 256 << 20  # of a file of commands, or of one line of output
_CALL = re.compile(r"\s*(?:(\d+)\s+)?((?:\w+=\S*\s+)*)(?:\S*hipblaslt-bench(?:\.exe)?(?!\S)|(?=--?[a-z]))(.*)")
_INCLUDE = re.compile(r"(?m)^include\s*:\s*(\w[-.\w/]*|\.[-.\w/]+)")
_SETTING = re.compile(r"(HIPBLASLT_\w+|TENSILE_\w+|\w+_VISIBLE_DEVICES)=")  # a file must not set LD_PRELOAD


class BenchWarning(UserWarning):
    """A command failed or was ended, so the table holds only the rows that came before."""


def run_bench(
    arguments: str | Sequence[Any] = (),
    *,
    yaml: PathLike | None = None,
    commands: PathLike | None = None,
    program: PathLike = NAME,
    idle: float | None = 600,
    seconds: float | None = None,
    env: Mapping[str, str] | None = None,
    log: PathLike | None = None,
    watch: Callable[[pd.DataFrame], object] | None = None,
) -> pd.DataFrame:
    """Run hipblaslt-bench on `arguments`, on a `yaml` list of problems, or on each line of a file of `commands`.

    A command that is silent for `idle` seconds is ended, and so is everything after `seconds` or Ctrl-C. The rows so
    far are kept, and `attrs["failures"]` and a warning say what happened. Only a run without any row raises.
    With `yaml`, the options that hipblaslt-bench would ignore are put into a copy of its entries.
    `log` is a new file for the raw output. `watch(table)` is called with the rows so far, about once a second.
    """
    script = Report(os.fspath(commands or NAME))
    if yaml and commands:
        raise InputError("Pass either a YAML list of problems or a file of commands, not both.")
    words, listed = _words(arguments), None
    if yaml:
        settings, words = entry_settings(words)
        listed = with_settings(read_text(yaml, limit=MAX_BYTES), settings, os.fspath(yaml))
    limits = [inf if x is None else checked_rate(name, x) for name, x in (("idle", idle), ("seconds", seconds))]
    failures: list[str] = []
    with ExitStack() as files:
        if yaml and listed is not None:
            words = ("--yaml", _passed_list(path_of(yaml), listed, files), *words)
        planned = plan(words, commands, script)
        path, deadline, counted = _locate(program), time.monotonic() + limits[1], max(planned.values()) > 1
        rows = _Results(watch, files.enter_context(_create(log)) if log else None)
        for number, (command, calls) in enumerate(planned.items(), 1):
            echo = shlex.join([NAME, *command.arguments])
            rows.begin(f"output of command {number}", calls if counted else None)
            process = _Process([path, *command.arguments], {**os.environ, **dict(command.settings), **(env or {})})
            with closing(process):
                process.follow(echo, rows, limits[0], deadline)
            if failure := process.failure(found=rows.end()):
                failures.append(f"{echo}\n  {failure}")
            if process.last and number < len(planned):
                failures.append(f"The remaining {len(planned) - number:,} of {len(planned):,} commands were not run.")
                break

    table = rows.table(script)
    if table.empty and not table.attrs["overhead"]:
        raise KernelError("\n".join([f"{NAME} gave no results.", *_first(failures)]))
    if listed and re.search(r"algo_method:\s*\[?\s*[12ai]", listed):
        table = table.drop(columns=FIRST_CHOICE, errors="ignore")  # only the heuristic puts its own choice first
    table.attrs["failures"] = tuple(failures)
    warn_of(table, [script, *rows.reports])
    if failures:
        warn_caller("\n".join([*_first(failures), f"Rows kept: {len(table):,}."]), BenchWarning)
    return table


def _passed_list(path: Path, text: str, files: ExitStack) -> str:
    """The path to pass. hipblaslt-bench hands it to a shell without quotes, so any but a plain one needs a copy."""
    if is_plain(path) and path.read_bytes() == text.encode():
        return str(path)
    folder = Path(files.enter_context(tempfile.TemporaryDirectory(prefix="gemmlab-", dir=plain_temporary_folder())))
    copies: dict[Path, str] = {}

    def copy(path: Path, text: str) -> str:
        """The name of its copy, which includes copies of the files that it does."""

        def included(line: re.Match[str]) -> str:
            if not (other := (path.parent / line[1]).resolve()).is_file():
                return line[0]
            return f"include: {copies.get(other) or copy(other, read_text(other, limit=MAX_BYTES))}"

        name = copies[path] = f"included{len(copies)}.yaml" if copies else "problems.yaml"
        (folder / name).write_bytes(_INCLUDE.sub(included, text).encode())
        return name

    return str(folder / copy(path.resolve(), text))


def _first(failures: Sequence[str]) -> list[str]:
    return [*failures[:5], f"… and {len(failures) - 5:,} more."] if len(failures) > 5 else list(failures)


def _locate(program: PathLike) -> str:
    rocm = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "bin")
    if path := shutil.which(host.expand_home(program), path=os.pathsep.join([*os.get_exec_path(), rocm])):
        return path
    raise UnsupportedError(
        f"There is no program {os.fspath(program)!r} to run, on PATH or in {rocm}. "
        "Install hipBLASLt's benchmark client, or give the program's path."
    )


def _create(log: PathLike) -> IO[bytes]:
    try:
        return open(host.expand_home(log), "xb", buffering=0)
    except OSError as error:
        raise FormatError(f"Cannot write {os.fspath(log)}: {error.strerror}. Choose another name.") from None


class _Results:
    """The results so far. Each command has its own parser, so that one cut short cannot confuse the next."""

    def __init__(self, watch: Callable[[pd.DataFrame], object] | None, log: IO[bytes] | None) -> None:
        self.reports: list[Report] = []
        self._tables: list[pd.DataFrame] = []
        self._watch, self._log, self._due, self._unseen = watch, log, 0.0, False

    def begin(self, name: str, calls: int | None) -> None:
        self.parser, self._calls = BenchParser(name), {"calls": calls} if calls else {}

    def feed(self, lines: bytes) -> None:
        for line in lines.splitlines():
            self.parser.feed(line.decode(errors="replace"))
        if self._log:
            self._log.write(lines)
        self._unseen |= bool(lines)
        if self._watch and self._unseen and (began := time.monotonic()) >= self._due:
            if len(table := stack([*self._tables, self.parser.table().assign(**self._calls)])):
                self._watch(table)
                self._due = began + max(1, 10 * (time.monotonic() - began))
            self._unseen = False

    def end(self) -> bool:
        """Close the command's rows, and say whether it measured anything."""
        self.parser.finish()
        self._tables.append(self.parser.table().assign(**self._calls))
        self.reports.append(self.parser.report)
        return bool(len(self._tables[-1]) or self.parser.report.overhead)

    def table(self, script: Report) -> pd.DataFrame:
        return attach(stack(self._tables), [script, *self.reports])


class _Process:
    """One command in a process group of its own. It needs no event loop, so it also runs inside a notebook's."""

    def __init__(self, argv: list[str], env: Mapping[str, str]) -> None:
        # A program holds back output that goes to a pipe, which would look idle and be lost when it is ended.
        self._output, terminal = host.raw_terminal()
        try:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": subprocess.PIPE}
            self._child = host.start_group(argv, env=env, **streams)
        except (OSError, ValueError, TypeError) as error:
            os.close(self._output)
            raise UnsupportedError(f"Cannot start {argv[0]}: {error}.") from None
        finally:
            os.close(terminal)
        self._stderr, self._ended = b"", ""
        self.last = False  # whether no command may follow

    def follow(self, echo: str, rows: _Results, idle: float, deadline: float) -> None:
        """Feed whole lines to `rows`. The parser learns from the command's `echo` how solutions were chosen."""
        rest = bytearray()
        try:
            for data in self._chunks(f"{echo}\n".encode(errors="replace"), idle, deadline):
                rest += data
                end = rest.rfind(b"\n", len(rest) - len(data)) + 1
                lines, rest[:end] = bytes(rest[:end]), b""
                rows.feed(lines)
                if len(rest) > MAX_BYTES:
                    self._ended = f"was ended for a line longer than {MAX_BYTES >> 20} MiB"
                    break
        except KeyboardInterrupt:
            self._ended, self.last = "was interrupted", True
        except OSError as error:
            self._ended, self.last = f"was ended because its output could not be kept: {error}", True
        if rest and (self._ended or self._child.returncode):  # its last number may have lost digits
            rows.parser.report.leave_out(None, "the output ends in the middle of a line", rest.decode(errors="replace"))
        elif rest:
            rows.feed(bytes(rest) + b"\n")

    def _chunks(self, first: bytes, idle: float, deadline: float) -> Iterator[bytes]:
        """Standard output as it arrives, and empty chunks while none does."""
        yield first
        assert self._child.stderr
        heard, over, pipes = time.monotonic(), False, host.Pipes([self._output, self._child.stderr.fileno()])
        while (arrived := pipes.read(0.05)) or not over:
            for descriptor, data in arrived:
                if descriptor == self._output:
                    yield data
                else:
                    self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
                heard = time.monotonic()
            yield b""
            if over and time.monotonic() > deadline + 5:  # something outside the group is still writing
                return
            if not over and (over := self._is_over(heard, idle, deadline)):
                self._kill()
                deadline = time.monotonic()

    def _is_over(self, heard: float, idle: float, deadline: float) -> bool:
        self.last = time.monotonic() > deadline
        if self._child.poll() is not None:
            return True
        if self.last:
            self._ended = "was ended at the total time limit"
        elif time.monotonic() > heard + idle:
            self._ended = f"was ended after {idle:g} s without output"
        return bool(self._ended)

    def _kill(self) -> None:
        host.kill_group(self._child)
        with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver cannot die
            self._child.wait(5)

    def close(self) -> None:
        if self._child.returncode is None:
            self._kill()
        os.close(self._output)
        self._child.stderr.close()  # type: ignore[union-attr]

    def failure(self, *, found: bool) -> str:
        """What went wrong, with the end of stderr. Empty if nothing did."""
        code = self._child.returncode or 0
        if not (what := self._ended or (host.ending_of(code) if code else "" if found else "printed no results")):
            return ""
        lines = without_codes(self._stderr.decode(errors="replace")).strip().splitlines()
        return "\n    ".join([f"{what}. Its stderr:", *lines]) if lines else f"{what}."


class Command(NamedTuple):
    arguments: tuple[str, ...]
    settings: tuple[tuple[str, str], ...] = ()


def _words(arguments: Any) -> tuple[str, ...]:
    """Arguments split as a shell would split them. Whatever else a shell would do is refused, not passed on."""
    if not isinstance(arguments, str):
        if not isinstance(arguments, Sequence):
            raise InputError(f"arguments is text or a list, got {arguments!r}. Pass a file as yaml= or commands=.")
        return tuple(map(str, arguments))
    words = split_words(arguments)
    return tuple(words[1:] if words and os.path.basename(words[0]).removesuffix(".exe") == NAME else words)


def plan(shared: tuple[str, ...], commands: PathLike | None, report: Report) -> Counter[Command]:
    """Each distinct command, and how often it was asked for: a log of calls repeats a line for every call."""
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
