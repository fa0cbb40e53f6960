"""The columns of a home-made CSV that say whether a row can be trusted: its status, its checks and its basis."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gemmlab.formats.sheet import STATUS_WORDS, Cells, Sheet, clean, each, value_of, verdict_of
from gemmlab.formats.source import BASES, VALIDATION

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


def verdicts(sheet: Sheet, mapping: Mapping[str, str]) -> tuple[dict[str, Cells], list[str]]:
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
    """Under the same headings stand errors, counts and switches, which are no verdicts."""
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
