"""Any CSV with a row for each measurement, whose columns have the usual names or are named by the caller."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.errors import unknown
from gemmlab.formats.assemble import COUNTS
from gemmlab.formats.devices import device_name
from gemmlab.formats.dtypes import our_type
from gemmlab.formats.roles import WORK, add_further, announce, extended, is_measured, settings
from gemmlab.formats.sheet import (
    STATUS_WORDS,
    Cells,
    Sheet,
    clean,
    compact,
    each,
    key_of,
    parameter_name,
    sheets,
    value_of,
    verdict_of,
)
from gemmlab.formats.source import BASES, MAPPED, UNITS, VALIDATION, Source, delimiter_of, split, unit_of
from gemmlab.gemm.table import COST_COLUMNS, SOLUTION_INDEX

_SPELLINGS = {
    "batch": "batchcount batchsize",
    "dtype": "datatype precision inputtype inputdtype intype indtype",
    "out_dtype": "outputtype outputdtype outtype",
    "device": "devicename gpu gpuname",
    "solution": "kernel kernelname solutionname",
    "calls": "callcount",
    "transa": "transa transposea atranspose",
    "transb": "transb transposeb btranspose",
}
_ALIASES = {theirs: ours for ours, spellings in _SPELLINGS.items() for theirs in spellings.split()}
_OURS = {compact(name): name for name in MAPPED if name not in (VALIDATION, "basis")}  # their cells tell those two
# Columns that tell one run from the next. As parameters, they would make each repeat a solution of its own.
_OF_A_RUN = re.compile(r"(run|rep|repeat|repetition|trial|iter|iteration|sample)_?(id|no)?|date(time)?|time(stamp)?|#")
_MEASURED = re.compile(  # even where it is rounded to whole numbers
    r"(.*_)?(speed_?up|ratio|power|watts|energy|temp(erature)?|err(or)?|std(dev)?|cycles|bandwidth|efficiency"
    r"|time|latency|[mun]s|[gt]flops?(/s)?|gb/s|%)(_.*)?"
)
_TRANSPOSES = ("transa", "transb")
_SWAPPED = {"m": "n", "n": "m", "lda": "ldb", "ldb": "lda"}


def matches(keys: list[str]) -> bool:
    found = _usual(keys).keys()
    # Sizes with a type, say, are a list of problems; beside unknown columns they may be a Triton report.
    return found >= set("mnk") and (
        not found.isdisjoint(UNITS) or "trans" in found or len(found) == len(set(keys) - {""})
    )


def read(source: Source) -> Iterator[pd.DataFrame]:
    mapping = {ours: key_of(str(theirs)) for ours, theirs in (source.options.columns or {}).items()}
    is_header = (lambda keys: set(mapping.values()) <= set(keys)) if mapping else matches
    for sheet in sheets(source, is_header, lines=source.lines(multiline=True)):
        usual = _usual([key for key in sheet.keys if key not in mapping.values()])
        stated = {UNITS[ours][0] for ours in mapping if ours in UNITS}
        usual = {ours: key for ours, key in usual.items() if not (stated and ours in UNITS)}
        yield _frame(sheet, usual | mapping, bool(source.options.row_major))


def _usual(keys: list[str]) -> dict[str, str]:
    """Our name for each column that has a usual one. Our own word wins, and then the first column."""
    found = {ours: key for key in keys[::-1] if (ours := _ALIASES.get(compact(key)) or unit_of(key))}
    found |= {ours: key for key in keys[::-1] if (ours := _OURS.get(compact(key)))}
    if found.get("seconds") == "s":  # more likely a size
        del found["seconds"]
    if ("b", "m") in pairwise(keys) and "a" not in keys:  # elsewhere, B may be the matrix or a block size
        found.setdefault("batch", "b")
    if "trans" in found or not found.keys() >= set(_TRANSPOSES):
        return {ours: key for ours, key in found.items() if ours not in _TRANSPOSES}
    return found


def find_header(source: Source) -> None:
    """Tell the source its delimiter, from the line that has the columns which the caller named."""
    mapping = {ours: key_of(str(theirs)) for ours, theirs in (source.options.columns or {}).items()}
    lines = source.head.split("\n")[:200]
    rows = [(mark := delimiter_of(line), [cell.strip() for cell in split(line, mark)]) for line in lines]
    wanted = set(mapping.values())
    source.delimiter, cells = max(rows, key=lambda row: (len(wanted & set(map(key_of, row[1]))), len(row[1])))
    for ours, key in mapping.items():
        if key not in map(key_of, cells):
            raise source.error(unknown("column", (source.options.columns or {})[ours], cells[:40]))


def _frame(sheet: Sheet, mapping: Mapping[str, str], row_major: bool) -> pd.DataFrame:
    trust, judging = _verdicts(sheet, mapping)
    columns: dict[str, Any] = dict(trust)
    # A failed row's timing may be any text, and the row must stay to count against its solution.
    sound = each(lambda status: status in (None, "ok"), trust["status"]).astype(bool) if "status" in trust else True
    for ours, key in mapping.items():
        if ours in UNITS:
            column, factor = UNITS[ours]
            columns.setdefault(column, sheet.timing(key, strict=sound) * factor)
        elif ours not in _TRANSPOSES and key not in judging:
            columns[ours] = _column(sheet, ours, key)
    if "trans" not in columns and "transa" in mapping:
        columns["trans"] = sheet.transposes(*(mapping[ours] for ours in _TRANSPOSES))
    if row_major:  # D = A·B is then the column-major Dᵀ = Bᵀ·Aᵀ
        columns = {_SWAPPED.get(name, name): values for name, values in columns.items()}
        if "trans" in columns:
            columns["trans"] = each(lambda trans: trans and trans[::-1], columns["trans"])
    places = sheet.others([*mapping.values(), *judging])
    roles = add_further(sheet, columns, places, partial(_role, sheet))
    readings = [name for name, role in roles.items() if role == "reading"]
    if readings and mapping.keys().isdisjoint(UNITS):
        sheet.report.note(
            "no column is named after a unit of time or of FLOPS, so the rows are untimed. "
            f"If one is a timing, name it, as in columns={{'ms': {readings[0]!r}}}.",
            warn=True,
        )
    parameters = {parameter_name(name): columns[parameter_name(name)] for name in roles if roles[name] == "solution"}
    if "solution" not in columns and parameters:
        columns["solution"] = extended(None, settings(parameters))
    return sheet.frame(columns)


def _role(sheet: Sheet, key: str, at: int, values: Cells) -> str:
    if WORK.fullmatch(key):
        role = "problem"
    else:
        role = "reading" if _OF_A_RUN.fullmatch(key) or _MEASURED.fullmatch(key) or is_measured(values) else "solution"
    announce(sheet.report, sheet.names[at], role, warn=False)
    return role


def _column(sheet: Sheet, ours: str, key: str) -> Any:
    if ours == SOLUTION_INDEX:
        return sheet.indices(key)
    if ours in COUNTS:
        return sheet.counts(key, required=ours in ("m", "n", "k"))
    if ours in ("beta", "spread", *COST_COLUMNS):
        numbers = sheet.numbers(key)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    if ours == "trans":
        return sheet.transposes(key)
    if ours == "device":
        return sheet.apply(device_name, key)
    return sheet.apply(our_type, key) if ours.endswith("dtype") else sheet.text(key)


# The columns that say whether a row can be trusted: its status, its checks and its basis.

_CHECK = re.compile(
    r"^ok$|(^(is)?|_)(valid(ity|ation|ate|ated)?|verif(y|ied|ication)|correct(ness)?|check(ed)?|pass(ed)?|accuracy|allclose)"
    r"(_?(status|result|check|test|ok|pass(ed)?|fail))*$"
)
# Under these headings, no or 0 says that the check was switched off, or is a count or an error.
_SETTING = re.compile(r"(^|_)(validate|verify|check(ed)?|accuracy)$|^(?!is_).+_pass$|^(do|with|use|enable|skip|no)_")
_MISMATCHES = re.compile(r"(n|num|is)?_?(mismatch(es)?|wrong|incorrect)(_?count)?")
_CHECK_WORDS = STATUS_WORDS | {
    **dict.fromkeys(("fail", "failed", "failure", "invalid"), "wrong"),
    **dict.fromkeys(("skip", "skipped", "no_check", "unchecked", "not_checked", "not_run", "none"), "ok"),
}
_ANSWERS = dict.fromkeys(("true", "yes", "y", "1"), "ok") | dict.fromkeys(("false", "no", "n", "0"), "wrong")
_PLAIN_VERDICTS = {"ok", "pass", "passed", "fail", "failed", "wrong", "incorrect", "mismatch"}
_WORST_FIRST = ("wrong", "failed", "timeout", "skipped", "untimed", "ok")


def is_check(key: str) -> bool:
    """Whether a heading is about a check of the result, as `Validation`, `is_correct` and `Pass/Fail` are."""
    return bool(_CHECK.search(_heading(key)))


def _verdicts(sheet: Sheet, mapping: Mapping[str, str]) -> tuple[dict[str, Cells], list[str]]:
    """The table's `status` and `basis`, where the sheet states them, and the keys of the columns that do."""
    free = [sheet.keys[at] for at in sheet.others(mapping.values()).values()]
    words = {key: _words(sheet, key) for key in free}
    statuses = _statuses(sheet, mapping, words)
    columns = {"status": each(_worst, *statuses.values())} if statuses else {}
    stated = (key for key in free if words[key] & BASES.keys() and (key == "basis" or words[key] <= BASES.keys()))
    if basis := mapping.get("basis") or next(stated, None):
        return columns | {"basis": sheet.bases(basis)}, [*statuses, basis]
    for key in free:
        if BASES.get(key.removeprefix("is_")) == "modelled" and words[key] and words[key] <= _ANSWERS.keys():
            return columns | {"basis": np.where(sheet.flags(key), "modelled", "measured")}, [*statuses, key]
    return columns, [*statuses]


def _statuses(sheet: Sheet, mapping: Mapping[str, str], words: Mapping[str, set[str]]) -> dict[str, Cells]:
    """What each column says of each row. To fail a check is `wrong`, which rules out the other repeats too."""
    said = {key: sheet.statuses(key, _vocabulary(key)) for key in words if _holds_verdicts(key, words[key])}
    for key in words:
        if _MISMATCHES.fullmatch(key) and all(word in _ANSWERS or word.isdecimal() for word in words[key]):
            said[key] = np.where(sheet.flags(key), "wrong", "ok").astype(object)
    runs = [key for key in words if key not in said and _is_status(words[key])]
    for ours in mapping.keys() & {"status", VALIDATION}:
        if ours == VALIDATION or is_check(mapping[ours]):
            said[mapping[ours]] = sheet.statuses(mapping[ours], _CHECK_WORDS | _ANSWERS)
        elif mapping[ours] != mapping.get(VALIDATION):
            runs.append(mapping[ours])
    return said | {key: _ran(sheet, key, decided=bool(said)) for key in runs}


def _words(sheet: Sheet, key: str) -> set[str]:
    cells = set(sheet.cells[:, sheet.place(key)].tolist())
    return set(filter(None, (verdict_of(clean(cell)) for cell in cells)))


def _heading(key: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"\(.*\)", "", key)).strip("_")


def _vocabulary(key: str) -> Mapping[str, str]:
    return _CHECK_WORDS if _SETTING.search(_heading(key)) else _CHECK_WORDS | _ANSWERS


def _holds_verdicts(key: str, words: set[str]) -> bool:
    """Under the same headings stand errors, counts and switches, which are not verdicts."""
    if not is_check(key):
        return False
    numbers = (word for word in words if type(value_of(word)) in (int, float))
    telling = words & _vocabulary(key).keys() - {"none"}
    switched_off = re.search("ation|ated|ified", key) and all(_ANSWERS.get(word) == "wrong" for word in words)
    return bool(telling) and set(numbers) <= _ANSWERS.keys() and not switched_off


def _is_status(words: set[str]) -> bool:
    """Whatever its heading, a column of PASS and FAIL is no fork parameter."""
    plain = words & _PLAIN_VERDICTS
    return len(plain) > 1 or (bool(plain) and words <= STATUS_WORDS.keys())


def _ran(sheet: Sheet, key: str, *, decided: bool) -> Cells:
    """A bare FAILED may mean either, unless the sheet is `decided`: it tells wrong answers in some other way."""
    statuses = sheet.statuses(key)
    if {"fail", "failed", "failure"} & _words(sheet, key) and not decided and "wrong" not in statuses:
        name = sheet.names[sheet.keys.index(key)]
        sheet.report.note(
            f"a failure under {name!r} is taken for a run that did not finish, so the solution's other repeats still "
            f"count. If it means a wrong answer, say so with columns={{'{VALIDATION}': {name!r}}}.",
            warn=True,
        )
    return statuses


def _worst(*statuses: Any) -> str | None:
    return next((status for status in _WORST_FIRST if status in statuses), None)
