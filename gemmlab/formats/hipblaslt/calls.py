"""Readers of untimed calls: the logs of hipBLASLt and rocBLAS, and the problem files of `hipblaslt-bench --yaml`."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.files import path_of, read_text
from gemmlab.formats.hipblaslt.columns import PROBLEM_KEYS, problem_columns
from gemmlab.formats.report import Report
from gemmlab.formats.roles import add_further, how_to_say
from gemmlab.formats.safe_yaml import MAX_BYTES, YamlError, line_of, load_yaml
from gemmlab.formats.sheet import Sheet, each
from gemmlab.formats.source import MAX_COLUMNS, Source
from gemmlab.gemm.table import KERNEL_NAME, SOLUTION_INDEX

# A log has a bench command (mask 32) or a line of YAML (mask 64) for each call.

Call = tuple[int | None, int, Mapping[str, str]]  # its first line, its repeats and its arguments

_KEYS = (*sorted(PROBLEM_KEYS), "solution_index", "solution_name", "kernel_name", "call_count")
_OF_THE_RUN = """
    api_method algo_method algo device i j v verify requested_solution print_kernel_info rotating workspace flags
    atomics_mode atomics_allowed atomics_not_allowed log_function_name skip_slow_solution_ratio use_user_args
""".split()  # noqa: SIM905
_COMMAND = re.compile(r"""(hipblaslt|rocblas)-bench(?:\.exe)?["']?\s+(-.*)""")
_ENTRY = re.compile(r"""\{(?=[^{}]*\b(?:function|rocblas_function|transA)["']?\s*:)([^{}]*)\}""")
_PAIR = re.compile(r"""(\w+)["']?\s*:\s*["']?([^,"']*)""")
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?")
_ALIASES = {
    "sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "f": "function", "rocblas_function": "function",
    "transposea": "transa", "transposeb": "transb", "batch": "batch_count",
}  # fmt: skip
_DEFAULTS = {"m": "128", "n": "128", "k": "128", "transa": "N", "transb": "N", "beta": "0"}
_PROGRAMS = {"hipblaslt": {"precision": "f16_r", "compute_type": "f32_r"}, "rocblas": {"precision": "f32_r"}}


def recognises_log(head: str) -> bool:
    return bool(_ENTRY.search(head) or _COMMAND.search(head.replace("\\\n", " ")))


def read_log(source: Source) -> Iterator[pd.DataFrame]:
    commands: dict[tuple[str, ...], list[int]] = {}  # each with its first line and its repeats
    entries: dict[str, list[int]] = {}
    for number, line in _joined(source.raw_lines()):
        if not (line := line.strip()) or line.startswith("#") or line in ("---", "..."):
            continue
        if command := _COMMAND.search(line):
            commands.setdefault(command.groups(), [number, 0])[1] += 1
        elif entry := _ENTRY.search(line):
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
    yield _frame(sorted(calls, key=lambda call: call[0] or 0), source.report)


def _frame(calls: list[Call], report: Report) -> pd.DataFrame:
    """An untimed row for each call."""
    unknown = sorted({key for call in calls for key in call[2]} - {*_KEYS, *_OF_THE_RUN})[:MAX_COLUMNS]
    keys = [*_KEYS, *unknown]
    rows = [[arguments.get(key, "") for key in keys] for arguments in (_typed(call[2]) for call in calls)]
    sheet = Sheet(keys, rows, [call[0] or 0 for call in calls], report)
    columns = problem_columns(sheet)
    # Where the heuristic chooses, hipBLASLt writes -1 and rocBLAS 0.
    index = sheet.indices("solution_index")
    index = columns[SOLUTION_INDEX] = np.where(index == 0, np.nan, index)
    columns[KERNEL_NAME] = sheet.text("kernel_name")
    columns["solution"] = each(_solution, sheet.text("solution_name"), np.nan_to_num(index).tolist())
    columns["calls"] = sheet.counts("call_count", default=1) * [call[1] for call in calls]
    add_further(sheet, columns, sheet.others(_KEYS), lambda *_: "problem")
    if unknown := [key for key in unknown if key not in report.roles]:
        report.note(
            f"these arguments are taken for parts of the problem: {', '.join(unknown)}. {how_to_say(unknown[0])}"
        )
    return sheet.frame(columns)


def _key_for(name: Any) -> str:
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
    return {_key_for(key): value.strip() for key, value in _PAIR.findall(text)}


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
            values = given.setdefault(_key_for(flag[1]), [])
            values += filter(None, [flag[2]])
        else:
            values.append(word)
    # A grouped GEMM gives a size once for each member, and a switch has no value.
    grouped = {key: f"({':'.join(given[key])})" for key in "mnk" if "grouped_gemm" in given and key in given}
    return {key: values[-1] if values else "1" for key, values in given.items()} | grouped


# A problem file is a list, or the long form with includes, anchors and ranges.

MAX_PROBLEMS = 200_000  # that lists and ranges may multiply out to
_MAX_INCLUDES = 1000

_YamlLine = tuple[str, int, str]  # its file, its number there and its text

_INCLUDE = re.compile(r"""include\s*:\s*["']?([^#"']*[^#"'\s])""")
_RANGE = re.compile(r"\s*(-?\d{1,15})\s*\.\.\s*(-?\d{1,15})\s*(?:\.\.\s*([1-9]\d{0,14})\s*)?")
_UNRESOLVED = "unresolved"
# Lists of these would only multiply the entries of one problem.
_IGNORED = {"iters", "cold_iters", "flush", "use_gpu_timer", "rotating_buffer", "alpha", "initialization"}
_MATTERS = (set(_KEYS) - _IGNORED) | {_UNRESOLVED}


def recognises_yaml(head: str) -> bool:
    """A list with one plain entry to a line is left to the reader of logs, which forgives more."""
    if not all(re.search(rf"""\b({keys})["']?\s*:""", head) for keys in ("function|transA", "M|matrix_size")):
        return False
    entries = [found[0] for found in _ENTRY.finditer(head)]
    if any("call_count" in entry and "\n" not in entry for entry in entries):
        return False
    long_form = re.search(r"^(Tests:|include:|- +\w+:( |$)|\[\s*\{)", head, re.M)
    return bool(long_form) or not entries or any(re.search(r"[\[*&\n]|\d\.\.", entry) for entry in entries)


def read_yaml(source: Source) -> Iterator[pd.DataFrame]:
    calls: list[Call] = []
    room = MAX_PROBLEMS
    lines = _included(source.name, source.text(), source, [])
    for is_mark, group in itertools.groupby(lines, lambda line: line[2].rstrip() in ("---", "...")):
        for line, test in () if is_mark else _tests(list(group)):
            cases = list(itertools.islice(_cases(test, source, line), room + 1))
            if (room := room - len(cases)) < 0:
                raise _too_many(source, line)
            for case in {tuple(case.items()): case for case in cases}.values():
                if (anchor := case.pop(_UNRESOLVED, None)) and not case.keys() >= set("mnk"):
                    source.report.leave_out(line, f"its sizes may be in *{anchor}, which no file here defines")
                    break
                if anchor:
                    source.report.note(f"no file here defines *{anchor}, so what it sets is unknown.", warn=True)
                calls.append((line, 1, dict.fromkeys("mnk", "128") | case))
    yield _frame(calls, source.report)


def _included(name: str, text: str, source: Source, seen: list[str]) -> Iterator[_YamlLine]:
    """hipblaslt-bench pastes each included file into the text, which lets anchors reach across files."""
    for number, line in enumerate(text.split("\n"), 1):
        if not (include := _INCLUDE.match(line)):
            yield name, number, line
        elif (path := path_of(name).parent / include[1]).suffix not in (".yaml", ".yml") or not path.is_file():
            source.report.note(f"the included file {include[1]} was not found.")
        else:
            seen.append(str(path))
            if len(seen) > _MAX_INCLUDES or seen.count(str(path)) > 50:
                raise YamlError(name, number, f"{include[1]} is included without end. Remove the cycle.")
            yield from _included(str(path), read_text(path, limit=MAX_BYTES), source, seen)


def _tests(lines: list[_YamlLine]) -> Iterator[tuple[int | None, Any]]:
    """Each test of one document, over the document's defaults, with its line."""
    body = "\n".join(text for _, _, text in lines)
    if not re.search(r"^\w[^:\n]*:", body, re.M):
        body = "Tests:\n " + body.replace("\n", "\n ")
        lines = [lines[0], *lines]
    # The files that define the usual anchors come with hipBLASLt, and are often not at hand.
    absent = sorted(set(re.findall(r"\*(\w+)", body)) - set(re.findall(r"&(\w+)", re.sub("#.*", "", body))))
    stand_ins = ", ".join(f"&{name} {{{_UNRESOLVED}: {name}}}" for name in absent)
    lines = [lines[0], *lines, lines[-1]]
    try:
        document = load_yaml(f"Absent: [{stand_ins}]\n{body}", lines=True)
    except YamlError as error:
        raise YamlError(*lines[min(error.line or 1, len(lines)) - 1][:2], error.reason.partition(" (")[0]) from None
    tests, defaults = document.get("Tests") or [], document.get("Defaults")
    for at, test in enumerate(tests if isinstance(tests, list) else [tests]):
        line = lines[(line_of(tests, at) or 1) - 1][1]
        yield line, defaults | test if isinstance(defaults, dict) and isinstance(test, dict) else test


def _cases(test: Any, source: Source, line: int | None) -> Iterator[dict[str, str]]:
    """Every combination of a test's lists. A mapping under any key supplies several arguments at once."""
    if not isinstance(test, dict):
        source.report.leave_out(line, "not a problem", str(test))
        return
    choices = []
    # As in hipblaslt-bench, what a mapping supplies overrides a plain argument.
    for name, value in sorted(test.items(), key=lambda item: "{" in str(item[1])):
        options = list(itertools.islice(_options(_key_for(name), value, source, line), MAX_PROBLEMS + 1))
        choices.append(list({tuple(option.items()): option for option in options}.values()) or [{}])
        if math.prod(map(len, choices)) > MAX_PROBLEMS:
            raise _too_many(source, line)
    for combination in itertools.product(*choices):
        yield {key: value for option in combination for key, value in option.items()}


def _options(key: str, value: Any, source: Source, line: int | None) -> Iterator[dict[str, str]]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list):
            yield from _options(key, item, source, line)
        elif isinstance(item, dict) and key == "function":  # each function with its precisions
            for function, precisions in item.items():
                yield from _cases({"function": function, "precision": precisions}, source, line)
        elif isinstance(item, dict):
            yield from _cases(item, source, line)
        elif key not in _MATTERS or item in (None, "*"):
            yield {}
        elif steps := _RANGE.fullmatch(str(item)):
            yield from ({key: str(size)} for size in range(int(steps[1]), int(steps[2]) + 1, int(steps[3] or 1)))
        else:
            yield {key: str(item)}


def _too_many(source: Source, line: int | None) -> YamlError:
    return YamlError(
        source.name, line, f"lists multiply out past the limit of {MAX_PROBLEMS:,} problems. Shorten them."
    )
