"""Problems and solutions in a few words, and finding the problem that a user names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.scores import SIZES, Flags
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
    records = problems.to_dict("records")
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
    words = [re.split(r" |_(?!\d+(?:_| |$))", name) for name in names]
    shared = set.intersection(*map(set, words)) if words else set()
    short = [" ".join(word for word in each if word not in shared) for each in words]
    worthwhile = max(map(len, names), default=0) > 40 and all(short) and len(set(short)) == len(set(names))
    return short if worthwhile else list(names)
