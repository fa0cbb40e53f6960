"""The problem files of `hipblaslt-bench --yaml`: a list, or the long form with includes, anchors and ranges."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gemmlab.files import path_of, read_text
from gemmlab.formats.hipblaslt.calls import ENTRY, KEYS, Call, calls_frame, key_for
from gemmlab.formats.safe_yaml import MAX_BYTES, YamlError, line_of, load_yaml
from gemmlab.formats.source import Source

MAX_PROBLEMS = 200_000  # that lists and ranges may multiply out to
_MAX_INCLUDES = 1000

Line = tuple[str, int, str]  # its file, its number there and its text

_INCLUDE = re.compile(r"""include\s*:\s*["']?([^#"']*[^#"'\s])""")
_RANGE = re.compile(r"\s*(-?\d{1,15})\s*\.\.\s*(-?\d{1,15})\s*(?:\.\.\s*([1-9]\d{0,14})\s*)?")
_UNRESOLVED = "unresolved"
_IGNORED = {"iters", "cold_iters", "flush", "use_gpu_timer", "rotating_buffer", "alpha"}  # they part no problems
_MATTERS = (set(KEYS) - _IGNORED) | {_UNRESOLVED}


def recognises(head: str) -> bool:
    """A list with one plain entry to a line is left to the reader of logs, which forgives more."""
    if not re.search(r"""\b(function|transA)["']?\s*:""", head) or not re.search(
        r"""\b(M|matrix_size)["']?\s*:""", head
    ):
        return False
    entries = [found[0] for found in ENTRY.finditer(head)]
    if any("call_count" in entry and "\n" not in entry for entry in entries):
        return False
    long_form = re.search(r"^(Tests:|include:|- +\w+:( |$)|\[\s*\{)", head, re.M)
    return bool(long_form) or not entries or any(re.search(r"[\[*&\n]|\d\.\.", entry) for entry in entries)


def read(source: Source) -> Iterator[pd.DataFrame]:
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
    yield calls_frame(calls, source.report)


def _included(name: str, text: str, source: Source, seen: list[str]) -> Iterator[Line]:
    """hipblaslt-bench pastes each included file into the text, which lets anchors reach across files."""
    for number, line in enumerate(text.split("\n"), 1):
        if not (include := _INCLUDE.match(line)):
            yield name, number, line
        elif (path := path_of(name).parent / include[1]).suffix not in (
            ".yaml",
            ".yml",
        ) or not path.is_file():
            source.report.note(f"the included file {include[1]} was not found.")
        else:
            seen.append(str(path))
            if len(seen) > _MAX_INCLUDES or seen.count(str(path)) > 50:
                raise YamlError(name, number, f"{include[1]} is included without end. Remove the cycle.")
            yield from _included(str(path), read_text(path, limit=MAX_BYTES), source, seen)


def _tests(lines: list[Line]) -> Iterator[tuple[int | None, Any]]:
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
        options = list(itertools.islice(_options(key_for(name), value, source, line), MAX_PROBLEMS + 1))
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
