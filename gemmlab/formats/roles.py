"""What a file's further columns are, and how they keep problems and solutions apart.

A column describes the problem or the solution, or is a reading. Rows that the results table would take for repeats,
but that differ in a column of the first two kinds, get `name=value` in their `problem_detail` or their `solution`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.report import Report
from gemmlab.formats.sheet import Cells, Sheet, each, parameter_name
from gemmlab.gemm.table import PROBLEM_DETAIL, SOLUTION_INDEX, problem_key

# Each cell holds a row's settings as `name=value` lines. Neither column stays in the table.
OF_PROBLEM, OF_SOLUTION = "gemmlab_of_problem", "gemmlab_of_solution"

# Headings under which tools and people write what changes the work.
WORK = re.compile(
    r"alpha|act(ivation)?(_?(type|fn|func(tion)?))?|(has|use|with|fused?)_?(bias|relu|gelu|scales?)|bias(_?d?type)?"
    r"|scal(es?|ing)(_?([a-d]|ab|mode|type))?|quant(ization|isation)?(_\w+)?|sparsity|density|(\w+_)?d(ata)?type(_\w+)?"
    r"|([a-dwx]|acc(um)?|compute|weight)_?type|[tepd]p(_?size)?|world_size|(n|num)_?(groups|experts|heads)"
    r"|group_(size|count)|top_?k|seq_?len|stride_?[a-d]|trans(pose)?_?[ab]"
)

Guess = Callable[[str, int, Cells], str]  # a role, from a column's key, place and values


def is_measured(values: Iterable[Any]) -> bool:
    """A setting is a word or a whole number. A column with fractions in it was measured."""
    return any(type(value) is float for value in values)


def settings(columns: Mapping[str, Any]) -> Cells:
    """Some columns as the cells of OF_PROBLEM or OF_SOLUTION."""

    def lines(*values: Any) -> str | None:
        given = (f"{name}={value}" for name, value in zip(columns, values, strict=True) if value is not None)
        return "\n".join(line.replace("\n", " ") for line in given) or None

    return each(lines, *columns.values())


def only_where(wanted: Any, cells: Any) -> Cells:
    return np.where(wanted, cells, np.array(None))


def extended(texts: Any, additions: Any, joint: str = " ") -> Cells:
    """Two columns of text, joined. The first may be None."""

    def both(*parts: Any) -> str | None:
        return joint.join(part.replace("\n", joint) for part in parts if isinstance(part, str)) or None

    return each(both, additions) if texts is None else each(both, texts, additions)


def add_further(sheet: Sheet, columns: dict[str, Any], places: Mapping[str, int], guess: Guess) -> dict[str, str]:
    """Add the columns at `places` to a reader's, each in the role that the caller or else `guess` gives it."""
    roles = {}
    for name, at in places.items():
        values, stated = sheet.values(at), sheet.report.role_of(sheet.keys[at])
        role = roles[name] = stated or guess(sheet.keys[at], at, values)
        columns |= {parameter_name(name): values} if role == "solution" else sheet.readings({name: values})
        if role == "problem" and stated:
            columns[PROBLEM_DETAIL] = extended(columns.get(PROBLEM_DETAIL), settings({name: values}))
        elif role != "reading":
            hidden = OF_PROBLEM if role == "problem" else OF_SOLUTION
            columns[hidden] = extended(columns.get(hidden), settings({name: values}), "\n")
    return roles


def add_unknown(
    sheet: Sheet, columns: dict[str, Any], places: Mapping[str, int], *, solution: float, results: float
) -> None:
    """The same for a tool that writes the problem first, and the solution and the results from the given places on."""

    def guess(key: str, at: int, values: Cells) -> str:
        measured, varies = is_measured(values), len(set(values.tolist())) > 1
        if WORK.fullmatch(key) or (at < solution and not measured):
            role = "problem"
        else:
            role = "solution" if at < results and not measured else "reading"
        announce(sheet.report, sheet.names[at], role, warn=varies and (role != "reading" or not measured))
        return role

    add_further(sheet, columns, places, guess)


def announce(report: Report, name: str, role: str, *, warn: bool) -> None:
    meaning = "a reading" if role == "reading" else f"part of the {role}"
    report.note(f"column {name!r} is taken for {meaning}. {how_to_say(name)}", warn=warn)


def how_to_say(name: str) -> str:
    return f"Say what it is with roles={{{name!r}: 'problem'}}, or 'solution' or 'reading'."


def keep_apart(table: pd.DataFrame, report: Report) -> pd.DataFrame:
    """The table without OF_PROBLEM and OF_SOLUTION, but with what they tell apart."""
    if OF_PROBLEM in table:
        labels = _differences(table[OF_PROBLEM], lambda: _groups(table, problem_key(table)))
        table = table.drop(columns=OF_PROBLEM)
        if labels is not None:
            table[PROBLEM_DETAIL] = extended(table.get(PROBLEM_DETAIL), labels)
            report.note(f"rows of one size differ in {_names(labels)}, and are different problems.")
    if OF_SOLUTION in table:
        identity = [name for name in ("solution", SOLUTION_INDEX) if name in table]
        # A solution keeps one name on every problem, also where it has only one of its variants.
        repeats = [*problem_key(table), *identity]
        labels = _differences(table[OF_SOLUTION], lambda: _groups(table, repeats), lambda: _groups(table, identity))
        table = table.drop(columns=OF_SOLUTION)
        if labels is not None:
            table["solution"] = pd.Series(extended(table["solution"], labels), table.index, table["solution"].dtype)
            report.note(f"rows of one name differ in {_names(labels)}, and are different solutions.")
    return table


def _groups(table: pd.DataFrame, names: list[str]) -> Any:
    return table.groupby(names, dropna=False, sort=False).ngroup().to_numpy()


def _differences(cells: pd.Series, groups: Callable[[], Any], scopes: Callable[[], Any] | None = None) -> Cells | None:
    """For each row, the settings that vary within some group of its scope. None if no group has two values of any."""
    codes, texts = pd.factorize(np.asarray(cells.array, object))
    if len(texts) < 2:
        return None
    found = pd.DataFrame([dict(line.split("=", 1) for line in text.split("\n")) for text in texts], dtype=object)
    rows = pd.DataFrame({"group": (group := groups()), "code": codes}).drop_duplicates()
    rows = rows[rows["group"].duplicated(keep=False)]
    scope = scopes() if scopes and len(rows) else group
    # A file that lacks a setting says nothing against one that has it.
    differing = found.reindex(rows["code"]).set_axis(rows.index).groupby(rows["group"]).transform("nunique") > 1
    labels = {
        name: np.where(
            np.isin(scope, scope[rows.index[at]]), np.append(found[name].fillna("").to_numpy(), "")[codes], ""
        )
        for name in found.columns
        if (at := differing[name].to_numpy()).any()
    }
    return settings({name: only_where(values != "", values) for name, values in labels.items()}) if labels else None


def _names(labels: Cells) -> str:
    lines = (line for text in dict.fromkeys(labels.tolist()) if text for line in text.split("\n"))
    return ", ".join(dict.fromkeys(line.partition("=")[0] for line in lines))
