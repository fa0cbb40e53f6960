"""A table's best solutions against a baseline: one of its own solutions, or another file."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.analysis.compare import compare_of, ignored_fields
from gemmlab.analysis.problems import match, mismatch, stacked, with_calls
from gemmlab.analysis.scores import IDENTITY, Flags, Scores, any_in, checked, codes, flags, has_status, noted, score
from gemmlab.checks import checked_share
from gemmlab.errors import InputError
from gemmlab.files import path_of
from gemmlab.formats.bench import read_bench
from gemmlab.gemm.table import FAULTS, FIRST_CHOICE, SOLUTION_INDEX
from gemmlab.text import clipped, counted, listed, shown

FIRST = "the library's first choice"


class Baseline(NamedTuple):
    rows: pd.DataFrame
    name: str
    own: bool  # whether the rows were taken from the table itself


def versus(
    table: pd.DataFrame, baseline: Any = None, *, threshold: float = 0.02, ignore: str | Iterable[str] = ()
) -> pd.DataFrame:
    """What `gl.compare` gives, with the baseline as before, and each problem's best other solution as after.

    `baseline` is a solution's name or index, another table or its file, or by default the library's first choice.
    A solution is never compared with itself: a problem on which the baseline has no rival is left out, and a table
    that has no other problem is refused. `ignore` is for another file, such as one from another device.
    """
    threshold, ignored, scores = checked_share("threshold", threshold), ignored_fields(ignore), score(table)
    return versus_of(scores, baseline_of(scores.table, baseline), threshold, ignored)


def baseline_of(table: pd.DataFrame, wanted: Any) -> Baseline:
    """Text names a solution if the table has one of that name, and otherwise a file."""
    if isinstance(wanted, Baseline):
        return wanted
    if wanted is None:
        return first_choices(table)
    if found := solution_baseline(table, wanted):
        return found
    other = table_of(wanted)
    return Baseline(other, title_of(other, "the baseline table"), own=False)


def first_choices(table: pd.DataFrame) -> Baseline:
    if not (first := flags(table, FIRST_CHOICE)).any():
        raise InputError(
            "No baseline was chosen, and the table does not mark the library's first choice. "
            "Pass baseline= with a solution's name or another file."
        )
    pair = score(table).row_pair  # the mark may be on only one of the repeats
    return Baseline(table[any_in(pair, first)[pair]], FIRST, own=True)


def solution_baseline(table: pd.DataFrame, wanted: Any) -> Baseline | None:
    """The rows of the solution that is wanted. None if a file or a table is."""
    if isinstance(wanted, bool) or not isinstance(wanted, str | int | np.integer):
        return None
    text, known = str(wanted), table.reindex(columns=IDENTITY)
    names, indexes = ({shown(value): value for value in known[name].dropna().unique()} for name in IDENTITY)
    alike = [name for name in names if name.casefold() == text.strip().casefold()]
    if text in names or len(alike) == 1:
        name = text if text in names else alike[0]
        return Baseline(table[known["solution"].isin([names[name]]).to_numpy()], name, own=True)
    if text in indexes:
        return Baseline(table[known[SOLUTION_INDEX].isin([indexes[text]]).to_numpy()], f"index {text}", own=True)
    if isinstance(wanted, str) and text and os.path.exists(path_of(text)):
        return None
    close = [name for name in names if text and text.casefold() in name.casefold()] or get_close_matches(text, names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = f"The table has {listed([clipped(name, 60) for name in names])}." if names else "The table names none."
    raise InputError(f"The baseline {text!r} is neither a solution nor a file.{hint} {choices}")


def table_of(source: Any) -> pd.DataFrame:
    """A results table as it is, a study's results, or whatever `gl.read_bench` takes."""
    if isinstance(source, pd.DataFrame):
        return checked(source)
    return checked(source.results) if hasattr(source, "results") else read_bench(source)


def title_of(table: pd.DataFrame, otherwise: str) -> str:
    """The files that a table was read from, without their folders."""
    names = [Path(name).name for name in table.attrs.get("files", ()) if name != "<stream>"]
    return listed(names) if names else otherwise


def versus_of(scores: Scores, baseline: Baseline, threshold: float, ignored: list[str]) -> pd.DataFrame:
    if (table := with_calls(scores)) is not scores.table:
        scores = score(table)
    base, ignored = score(baseline.rows), [] if baseline.own else ignored
    name, pairs = clipped(baseline.name, 80), match(base.problems, scores.problems, ignored)[0]
    if pairs.empty:
        fields, why = mismatch(base.problems, scores.problems, ignored)
        way_out = f" To compare them anyway, pass ignore={fields}." if fields and not baseline.own else ""
        raise InputError(f"The table has no problem in common with {name}. {why}{way_out}")
    pairs = pairs[base.winner[pairs["left"]] >= 0]

    # Rows that were cut from the table, or a file that is also part of it, are not another run.
    shared, within = shared_entries(base, scores, pairs)
    own = baseline.own or within
    rivals = ~np.isin(scores.row_pair, scores.row_pair[scores.row[shared & own]])
    timed = rivals & scores.chosen
    if not any_in(scores.row_problem, timed)[pairs["right"]].any():
        raise InputError(
            f"No problem has a valid timing both of {name} and of another solution, so there is nothing to compare."
        )
    opposed = any_in(scores.row_problem, timed | (rivals & has_status(table, *FAULTS)))
    alone, pairs = pairs["right"][~opposed[pairs["right"]]].nunique(), pairs[opposed[pairs["right"]]]
    before = baseline.rows[np.isin(base.row_problem, pairs["left"])]
    after = table[rivals & np.isin(scores.row_problem, pairs["right"])]
    before = before.drop(columns="calls", errors="ignore") if "calls" in after else before
    result = compare_of((score(before), score(after)), threshold, ignored)[0]

    notes = []
    if alone:
        notes.append(f"Left out because only the baseline was timed: {counted(alone, 'problem')}.")
    if lacking := len(scores.problems) - alone - pairs["right"].nunique():
        notes.append(f"Left out for lack of a valid timing of the baseline: {counted(lacking, 'problem')}.")
    if not own and (twice := int(result["solution_before"].eq(result["solution_after"]).sum())):
        notes.append(
            f"Both files' winners have the same name on {counted(twice, 'problem')}, "
            "where the ratio is that of two runs and not of two solutions."
        )
    facts = {name: result.attrs[name] for name in ("speedup", "weighted", "threshold")}
    return noted(result, filter(None, [*notes, result.attrs["note"]]), **facts, baseline=baseline.name, own=own)


def shared_entries(left: Scores, right: Scores, pairs: pd.DataFrame) -> tuple[Flags, bool]:
    """Which entries on the right are the left's very measurements, and whether the left has no others on `pairs`."""
    near = np.flatnonzero(np.isin(left.problem, pairs["left"]))
    first, second = (side.table.reindex(columns=IDENTITY) for side in (left, right))
    solution = codes(stacked(first.iloc[left.row[near]], second.iloc[right.row], IDENTITY), IDENTITY)
    ours = pd.DataFrame({"left": left.problem[near], "solution": solution[: len(near)], "speed": left.speed[near]})
    theirs = pd.DataFrame({"right": right.problem, "solution": solution[len(near) :], "speed": right.speed})
    same = ours.reset_index(names="ours").merge(pairs).merge(theirs.reset_index(names="theirs"))
    same = same.drop_duplicates(["ours", "right"])  # two solutions without names may tie
    return np.isin(np.arange(len(theirs)), same["theirs"]), same["ours"].nunique() == len(ours) > 0
