"""The file for HIPBLASLT_TUNING_OVERRIDE_FILE, which makes hipBLASLt run the winners of a table."""

import re
from typing import Any

import pandas as pd

from gemmlab.errors import InputError, warn_caller
from gemmlab.files import PathLike, deliver
from gemmlab.formats.dtypes import amd_types
from gemmlab.formats.hipblaslt.columns import TUNING_HEADER, scale_modes
from gemmlab.formats.problem_lists import ACTIVATIONS
from gemmlab.formats.report import builds_in
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.table import (
    COMPUTE_TYPE,
    COMPUTE_UNITS,
    LIBRARY_BUILD,
    SOLUTION_INDEX,
    problem_key,
    problem_of,
    records_of,
)

_MATCHED = ("transA", "transB", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type", "compute_type")
_SWITCHES = {"scaleC": "scale_cd", "scaleD": "scale_cd", "amaxD": "amax", "bias_vector": "bias"}
_NEEDED = ["m", "n", "k", "dtype", "trans", "gflops", SOLUTION_INDEX]


def write_override(
    table: pd.DataFrame, path: PathLike | None = None, *, git_version: str | None = None, overwrite: bool = False
) -> str:
    """The fastest valid solution of each problem, for the build of hipBLASLt that was measured.

    `git_version` is that build's hash, as hipblaslt-bench prints it. A table read from its log knows it already.
    """
    winners, notes = _winners(table)
    lines, chosen = [f"Git Version: {_version(table, git_version)}"], dict[tuple[Any, ...], set[int]]()
    for entry in map(_entry, records_of(winners)):
        cells = [str(entry.get(name, 0)) for name in TUNING_HEADER]
        if odd := [cell for cell in cells if not re.fullmatch(r"[\w.+-]*", cell)]:
            raise InputError(f"hipBLASLt has no type called {odd[0]!r}. Correct the table's types.")
        lines += ["    " + ",".join(TUNING_HEADER), "    " + ",".join(cells)]
        chosen.setdefault(tuple(entry[name] for name in _MATCHED), set()).add(entry[SOLUTION_INDEX])
    if clashes := sum(len(indices) > 1 for indices in chosen.values()):
        notes.append(
            f"{clashes} size(s) have different winners for different betas, leading dimensions or epilogues. "
            "hipBLASLt does not tell those apart, and may run either."
        )
    if notes:
        warn_caller(" ".join(notes))
    return deliver("\n".join(lines) + "\n", path, overwrite)


def _winners(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if not isinstance(table, pd.DataFrame) or not {*_NEEDED, "status", "device"} <= set(table.columns):
        raise InputError(
            "An override needs a table with solution indices. Run hipblaslt-bench with --print_kernel_info."
        )
    table = table.reset_index(drop=True)
    if len(devices := table.loc[table["status"] == "ok", "device"].dropna().unique()) > 1:
        raise InputError(
            f"Indices hold for one device, but the table has {', '.join(devices)}. Select the rows of one."
        )
    key = problem_key(table)
    problem = table.groupby(key, dropna=False, sort=False).ngroup()
    pair = table.groupby([*key, SOLUTION_INDEX], dropna=False, sort=False).ngroup()
    valid = (table["status"] == "ok") & ~pair.isin(pair[table["status"] == "wrong"])
    # An entry holds only an index: no split-K or mapping given at launch, and no members of a group.
    extras = table.reindex(columns=["splitK", "wgm"]).astype(object)
    grouped = table.reindex(columns=["epilogue"])["epilogue"].astype(str).str.contains("grouped", na=False)
    usable = valid & ~grouped & table[_NEEDED].notna().all(axis=1) & (extras.isna() | extras.isin([0])).all(axis=1)
    if not usable.any():
        raise InputError("No row has a valid timing, a type, transposes and a solution index, so there is no winner.")
    rates = table["gflops"][usable].groupby(pair).transform("median")
    best = rates.groupby(problem).idxmax()
    lost = problem[valid].nunique() - len(best)
    notes = [f"{lost} problem(s) have no solution that an index alone names, and are left out."] if lost else []
    unnamed = table["gflops"][valid & ~usable].groupby(problem).max().reindex(best.index)
    if beaten := (unnamed > rates.groupby(problem).max()).sum():
        notes.append(f"On {beaten} problem(s) no index alone names the fastest solution, so a slower one is written.")
    return table.loc[best], notes


def _version(table: pd.DataFrame, given: str | None) -> str:
    """hipBLASLt ignores a file whose hash is not its own."""
    found = builds_in(table.attrs.get("versions", ()))
    if LIBRARY_BUILD in table and table[LIBRARY_BUILD].notna().any():
        found = {str(build).removeprefix("git ") for build in table[LIBRARY_BUILD].dropna().unique()}
    if given is None and len(found) == 1:
        given = found.pop()
    if not isinstance(given, str) or not re.fullmatch(r"[\w.+-]+", given):
        seen = f" The table has {' and '.join(sorted(found))}." if len(found) > 1 else ""
        raise InputError(f"Pass git_version=, the hash after 'hipBLASLt git version:' in the bench's output.{seen}")
    return given


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    problem = problem_of(row)
    features = epilogue_features(problem.epilogue)
    entry: dict[str, Any] = {"transA": problem.trans[0], "transB": problem.trans[1], "batch_count": problem.batch}
    entry |= {"m": problem.m, "n": problem.n, "k": problem.k, "alpha": 1, "beta": f"{problem.beta or 0:g}"}
    for matrix in "abcd":
        _, columns, leading = problem.stored(matrix.replace("c", "d"))
        leading = (problem.ldc or leading) if matrix == "c" else leading
        entry |= {f"ld{matrix}": leading, f"stride_{matrix}": leading * columns}
    entry |= amd_types(problem.dtype, problem.out_dtype, row.get(COMPUTE_TYPE))
    entry |= {name: int(feature in features) for name, feature in _SWITCHES.items()} | scale_modes(features)
    entry["activation_type"] = next((name for name in ACTIVATIONS if name in features), "none")
    architecture = re.search(r"gfx\w+", str(row.get("device")))
    entry |= {"bias_type": entry["d_type"], "gcnArchName": architecture[0] if architecture else ""}
    entry |= {"hipblaslt-Gflops": f"{row['gflops']:g}", "hipblaslt-GB/s": f"{row.get('gib_per_s', 0):g}"}
    entry["us"] = f"{row.get('us', problem.flops / row['gflops'] / 1e3):g}"
    return entry | {SOLUTION_INDEX: int(row[SOLUTION_INDEX]), "CUs": int(row.get(COMPUTE_UNITS, 0))}
