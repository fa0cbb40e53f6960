"""A table's problems: their labels, the one that a user names, and their matches in another table."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.scores import SIZES, Flags, Floats, Scores, checked, codes, floats, has_status, score
from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COMPUTE_TYPE, COMPUTE_UNITS, problem_key
from gemmlab.text import listed, shown


def select(problems: pd.DataFrame, wanted: Problem | str) -> Flags:
    """Which problems are the wanted one. Text gives only sizes, and a field that the table lacks matches anything."""
    if not isinstance(wanted, Problem | str):
        raise InputError(f"A problem is a gl.Problem or a size such as '512x384x1024', got {wanted!r}.")
    if isinstance(wanted, str):
        fields = dict(list(Problem.parse(wanted).to_dict().items())[: len(wanted.lower().replace("×", "x").split("x"))])
    else:
        fields = wanted.to_dict()
    found = np.ones(len(problems), dtype=bool)
    for name, value in fields.items():
        column = problems[name] if name in problems else pd.Series(np.nan, index=problems.index)
        same = column.astype(object).where(column.notna(), None).eq(value).to_numpy(dtype=bool)
        found &= same if name in SIZES else same | column.isna().to_numpy()
    if not found.any():
        raise InputError(
            f"The table has no problem {wanted}. It has {listed(labels(problems.head(6)), len(problems))}."
        )
    return found


def labels(problems: pd.DataFrame, among: pd.DataFrame | None = None) -> list[str]:
    """A short name for each problem: its sizes, and whatever else tells it from the others, or from those `among`."""
    among = problems if among is None else among
    fields = [name for name in (*problem_key(problems), "basis") if name in among and name not in SIZES]
    telling = [name for name in fields if among[name].nunique(dropna=False) > 1]
    minor = [name for name in telling if name.startswith("ld") or name in (COMPUTE_UNITS, COMPUTE_TYPE)]
    major = [name for name in telling if name not in minor]
    if "device" in telling:  # one CPU at several thread counts needs only the counts
        parts = {label: str(label).split(", ") for label in among["device"].dropna().unique()}
        differs = [len(set(alike)) > 1 for alike in zip(*(each[:-1] for each in parts.values()), strict=False)]
        shared = [*differs, True].index(True)
        short_names = {label: ", ".join(each[shared:]) for label, each in parts.items()}
        problems = problems.assign(device=problems["device"].astype(object).map(short_names))
    records = problems.to_dict("records") or [{}] * len(problems)  # pandas 2 gives none for a frame with no columns
    short = [_label(record, major) for record in records]
    clashes = pd.Series(short).duplicated(keep=False)
    return [_label(r, major + minor) if clash else text for r, text, clash in zip(records, short, clashes, strict=True)]


def _label(record: Mapping[str, Any], names: Sequence[str]) -> str:
    known = {name: shown(value) for name, value in record.items() if not pd.isna(value)}
    bare = ("dtype", "trans", "epilogue", "device", "basis", "problem_detail")
    words = ["×".join(known[name] for name in SIZES)] if known.keys() >= set(SIZES) else []
    words += [known[name] if name in bare else f"{name}={known[name]}" for name in names if name in known]
    usual = ("batch=1", "beta=0", f"out_dtype={known.get('dtype')}")
    return " ".join(word for word in words if word not in usual) or known.get("problem_detail", "no sizes")


def basis_of(table: pd.DataFrame) -> str:
    """Whether the numbers were measured or modelled, or both; on either side, for a comparison."""
    names = [name for name in ("basis", "basis_before", "basis_after") if name in table]
    return " and ".join(sorted({str(basis) for name in names for basis in table[name].dropna().unique()}))


def distinctive(names: Sequence[str]) -> list[str]:
    """Long kernel names without the words that they all share. A word keeps its numbers, as in WG32_8_1."""
    words = [words_of(name) for name in names]
    shared = set.intersection(*map(set, words)) if words else set()
    short = [" ".join(word for word in each if word not in shared) for each in words]
    worthwhile = max(map(len, names), default=0) > 40 and all(short) and len(set(short)) == len(set(names))
    return short if worthwhile else list(names)


def words_of(name: str) -> list[str]:
    return re.split(r" |_(?!\d+(?:_| |$))", name)


def match(left: pd.DataFrame, right: pd.DataFrame, ignore: Collection[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """Pairs of row numbers, in columns `left` and `right`, and the fields that had to be overlooked to find some.

    Problems that agree in every field pair up first. The rest may then differ in fields that one table never gives.
    """
    names = [name for name in dict.fromkeys([*left.columns, *right.columns]) if name not in ignore]
    both = stacked(left, right, names)
    one_sided = [name for name in names if name not in SIZES and _gives(left, name) != _gives(right, name)]
    exact = _pairs(both, len(left), names, np.arange(len(both)))
    spare = np.setdiff1d(np.arange(len(both)), np.concatenate([exact["left"], exact["right"] + len(left)]))
    loose = _pairs(both, len(left), [name for name in names if name not in one_sided], spare)
    return pd.concat([exact, loose], ignore_index=True), one_sided if len(loose) else []


def stacked(left: pd.DataFrame, right: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """One above the other, as plain objects, so that a column's type in either makes no difference."""
    return pd.concat([side.reindex(columns=list(names)).astype(object) for side in (left, right)], ignore_index=True)


def _gives(problems: pd.DataFrame, name: str) -> bool:
    return name in problems and bool(problems[name].notna().any())


def _pairs(both: pd.DataFrame, split: int, names: Sequence[str], rows: np.ndarray) -> pd.DataFrame:
    code = codes(both, names)
    left, right = rows[rows < split], rows[rows >= split]
    sides = (
        pd.DataFrame({"code": code[left], "left": left}),
        pd.DataFrame({"code": code[right], "right": right - split}),
    )
    return pd.merge(*sides, on="code")[["left", "right"]]


def mismatch(left: pd.DataFrame, right: pd.DataFrame, ignore: Collection[str] = ()) -> tuple[list[str], str]:
    """For tables with no problem in common: the fields that keep equal sizes apart, and a sentence about it."""
    fields = [name for name in dict.fromkeys([*left.columns, *right.columns]) if name not in (*SIZES, *ignore)]
    if left.empty or right.empty:
        return [], "One of them has no rows."
    if match(left, right, [*fields, *ignore])[0].empty:
        swapped = not match(left, right.rename(columns={"m": "n", "n": "m"}), [*fields, *ignore])[0].empty
        hint = " They would with m and n swapped, so one of them may be row-major." if swapped else ""
        return [], f"No size occurs in both.{hint}"
    for name in list(fields):
        if not match(left, right, [*(other for other in fields if other != name), *ignore])[0].empty:
            fields.remove(name)
    differences = "; ".join(f"{name} ({_values(left, name)} against {_values(right, name)})" for name in fields)
    return fields, f"Their equal sizes differ in {differences}."


def _values(problems: pd.DataFrame, name: str) -> str:
    return listed([shown(value) for value in problems[name].dropna().unique()] if name in problems else [])


def call_counts(scores: Scores, log: pd.DataFrame | None = None) -> Floats | None:
    """How often each problem is called, from a log or from the table itself. None if nothing says."""
    if log is not None and "calls" not in checked(log):
        raise InputError("calls= takes a table with a 'calls' column, such as gl.read_bench gives for a mask 64 log.")
    source = scores if log is None else score(log)
    counts = _own_counts(source)
    if np.isnan(counts).all():
        return None
    # A log names no device, so its untimed problems lend their counts to the timed ones that they describe.
    lenders = np.flatnonzero(~np.isnan(counts) & ((source.winner < 0) | (log is not None)))
    own = counts if log is None else np.full(len(scores.problems), np.nan)
    takers = np.flatnonzero(np.isnan(own) & (scores.winner >= 0))
    left, right, place = source.problems.iloc[lenders], scores.problems.iloc[takers], ("basis",)
    pairs = match(left, right, place)[0]
    if pairs.empty and log is not None:
        raise InputError(f"The log of calls and the table have no problem in common. {mismatch(left, right, place)[1]}")
    lent = np.bincount(takers[pairs["right"]], weights=counts[lenders[pairs["left"]]], minlength=len(own))
    total = np.nan_to_num(own) + lent
    return total if total[scores.winner >= 0].any() or not len(scores.row) else None


def with_calls(scores: Scores, log: pd.DataFrame | None = None) -> pd.DataFrame:
    """The table with each row's count in `calls`, and without a log's own lines, so that any part of it has them."""
    if (counts := call_counts(scores, log)) is None or not len(scores.row):
        return scores.table
    logged = has_status(scores.table, "untimed") & ~np.isnan(floats(scores.table, "calls"))
    return scores.table.assign(calls=counts[scores.row_problem])[~logged]


def _own_counts(scores: Scores) -> Floats:
    """A log's lines for one problem add up, whereas timed rows each repeat their problem's count."""
    calls = pd.Series(floats(scores.table, "calls"))
    if calls.isna().all():
        return np.full(len(scores.problems), np.nan)
    logged = calls.where(has_status(scores.table, "untimed")).groupby(scores.row_problem).sum(min_count=1)
    return logged.fillna(calls.groupby(scores.row_problem).max()).to_numpy()
