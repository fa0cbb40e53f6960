"""Logs of calls, by hipBLASLt or rocBLAS: a bench command (mask 32) or a line of YAML (mask 64) for each."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.hipblaslt.columns import PROBLEM_KEYS, problem_columns
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import Sheet, each
from gemmlab.formats.source import Source
from gemmlab.gemm.table import KERNEL_NAME, SOLUTION_INDEX

Call = tuple[int | None, int, Mapping[str, str]]  # its first line, its repeats and its arguments

KEYS = (*sorted(PROBLEM_KEYS), "solution_index", "solution_name", "kernel_name", "call_count")
COMMAND = re.compile(r"""(hipblaslt|rocblas)-bench(?:\.exe)?["']?\s+(-.*)""")
ENTRY = re.compile(r"""\{(?=[^{}]*\b(?:function|rocblas_function|transA)["']?\s*:)([^{}]*)\}""")
_PAIR = re.compile(r"""(\w+)["']?\s*:\s*["']?([^,"']*)""")
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?")
_ALIASES = {
    **{"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "f": "function", "rocblas_function": "function"},
    **{"transposea": "transa", "transposeb": "transb", "batch": "batch_count"},
}
_DEFAULTS = {"m": "128", "n": "128", "k": "128", "transa": "N", "transb": "N", "beta": "0"}
_PROGRAMS = {"hipblaslt": {"precision": "f16_r", "compute_type": "f32_r"}, "rocblas": {"precision": "f32_r"}}


def recognises(head: str) -> bool:
    return bool(ENTRY.search(head) or COMMAND.search(head.replace("\\\n", " ")))


def read(source: Source) -> Iterator[pd.DataFrame]:
    commands: dict[tuple[str, ...], list[int]] = {}  # each with its first line and its repeats
    entries: dict[str, list[int]] = {}
    for number, line in _joined(source.raw_lines()):
        if not (line := line.strip()) or line.startswith("#") or line in ("---", "..."):
            continue
        if command := COMMAND.search(line):
            commands.setdefault(command.groups(), [number, 0])[1] += 1
        elif entry := ENTRY.search(line):
            entries.setdefault(entry[1], [number, 0])[1] += 1
        else:
            source.report.leave_out(number, "not a bench command or a whole YAML entry", line)
    if commands and any("call_count" in text for text in entries):
        source.report.note("its commands are left out, since its YAML entries count the same calls.")
        commands = {}
    calls: list[Call] = [(first, count, _pairs(text)) for text, (first, count) in entries.items()]
    for (program, text), (first, count) in commands.items():
        if (flags := _flags(text)).keys() & set("mnk") or not flags.keys() & {"yaml", "data", "help", "h", "version"}:
            calls.append((first, count, _DEFAULTS | _PROGRAMS[program] | flags))
        else:
            source.report.leave_out(first, "this command names no problem of its own", text)
    yield calls_frame(sorted(calls, key=lambda call: call[0] or 0), source.report)


def calls_frame(calls: list[Call], report: Report) -> pd.DataFrame:
    """An untimed row for each call."""
    rows = [[arguments.get(key, "") for key in KEYS] for arguments in (_typed(call[2]) for call in calls)]
    sheet = Sheet(KEYS, rows, [call[0] or 0 for call in calls], report)
    columns = problem_columns(sheet)
    # Where the heuristic chooses, hipBLASLt writes -1 and rocBLAS 0.
    index = columns[SOLUTION_INDEX] = sheet.leading("solution_index")
    columns[KERNEL_NAME] = sheet.text("kernel_name")
    columns["solution"] = each(_solution, sheet.text("solution_name"), np.nan_to_num(index).tolist())
    columns["calls"] = sheet.counts("call_count", default=1) * [call[1] for call in calls]
    return sheet.frame(columns)


def key_for(name: Any) -> str:
    return _ALIASES.get(key := str(name).lower(), key)


def _typed(arguments: Mapping[str, str]) -> Mapping[str, str]:
    """rocBLAS puts the type into the function's name."""
    letter = re.match("rocblas_([hsdcz])gemm", arguments.get("function", ""))
    return {**arguments, "precision": letter[1]} if letter else arguments


def _solution(name: str | None, index: float) -> str | None:
    return name or (f"{index:.0f}" if index else None)


def _joined(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """A script continues a command after a backslash."""
    start: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.rstrip().endswith(" \\"):
            start.append(line.rstrip()[:-1])
        else:
            yield number - len(start), "".join([*start, line])
            start = []
    if start:
        yield number - len(start) + 1, "".join(start)


def _pairs(text: str) -> dict[str, str]:
    """Real logs hold empty pairs, which no YAML parser takes."""
    return {key_for(key): value.strip() for key, value in _PAIR.findall(text)}


def _flags(text: str) -> dict[str, str]:
    text = re.split(r"\s\d?[|>#]|[;&|]", text)[0]
    try:
        words = shlex.split(text) if '"' in text or "'" in text else text.split()
    except ValueError:
        words = text.replace('"', " ").replace("'", " ").split()
    given: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if flag := _FLAG.fullmatch(word):
            values = given.setdefault(key_for(flag[1]), [])
            values += filter(None, [flag[2]])
        else:
            values.append(word)
    # A grouped GEMM gives a size once for each member, and a switch has no value.
    grouped = {key: f"({':'.join(given[key])})" for key in "mnk" if "grouped_gemm" in given and key in given}
    return {key: values[-1] if values else "1" for key, values in given.items()} | grouped
