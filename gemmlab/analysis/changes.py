"""A comparison ranked by the time lost, with the cause of each change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.compare import VERDICTS, compare_of, ignored_fields
from gemmlab.analysis.problems import stacked
from gemmlab.analysis.scores import IDENTITY, Ints, Scores, codes, floats, has_status, noted, score
from gemmlab.checks import checked_share
from gemmlab.formats.sheet import tuple_of
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import FAULTS, LIBRARY_BUILD, SOLUTION_INDEX
from gemmlab.text import shown

NOISE = "within the noise"
SAME_SLOWER, SAME_FASTER = "the same solution got slower", "the same solution got faster"
OTHER_WON = "another solution won"
MISSING, FAILED = "the old winner is missing", "the old winner failed"
NAMELESS = "unknown, as solutions have no names"


def changes(
    before: pd.DataFrame, after: pd.DataFrame, *, threshold: float = 0.02, ignore: str | Iterable[str] = ()
) -> pd.DataFrame:
    """What `gl.compare` gives, by verdict and then with the largest change in time first, and with its `cause`.

    `lost_us` is the time that a call takes longer, times `calls` where those are known. `old_winner_speedup` is the
    change in the earlier winner's own speed, and `differs` gives the parameters in which the new winner differs.
    """
    threshold, ignored = checked_share("threshold", threshold), ignored_fields(ignore)
    return changes_of(score(before), score(after), threshold, ignored)


def changes_of(old: Scores, new: Scores, threshold: float, ignored: list[str]) -> pd.DataFrame:
    result, left, right = compare_of((old, new), threshold, ignored)
    was, now = np.append(old.winner, -1)[left], np.append(new.winner, -1)[right]
    speedup, verdict = floats(result, "speedup"), result["verdict"].to_numpy()
    longer = np.where(np.isnan(speedup), np.nan, 1e6 * (new.seconds(now) - old.seconds(was)))
    result["lost_us"] = longer * np.nan_to_num(floats(result, "calls")) if "calls" in result else longer

    known, entry, failed = _old_winners(old, new, was, right)
    rules = {
        NOISE: verdict == "same",
        NAMELESS: ~known,
        FAILED: (entry < 0) & failed,
        MISSING: entry < 0,
        SAME_SLOWER: (entry == now) & (speedup < 1),
        SAME_FASTER: entry == now,
    }
    cause = pd.Series(np.select(list(rules.values()), list(rules), OTHER_WON), dtype=object)
    result["cause"] = cause.where(np.isin(verdict, ("newly failing", "slower", "faster", "same")) & (was >= 0))
    result["old_winner_speedup"] = speedup * np.append(new.relative, np.nan)[entry]
    replaced = known & (now >= 0) & (entry != now)
    result["differs"] = pd.Series(
        _differences(old, new, was[replaced], now[replaced]), np.flatnonzero(replaced), object
    )

    # A problem that fails has no time to lose, so its calls rank it.
    untimed_calls = floats(result, "calls") * np.isnan(longer)
    ranks = np.array([VERDICTS.index(each) for each in verdict])
    order = np.lexsort(np.array([-np.abs(longer), -untimed_calls, -np.abs(floats(result, "lost_us")), ranks]))
    facts = {name: result.attrs[name] for name in ("speedup", "weighted", "threshold")}
    notes = filter(None, [result.attrs["note"], _builds(old, new)])
    return noted(result.iloc[order], notes, **facts)


def _old_winners(old: Scores, new: Scores, was: Ints, right: Ints) -> tuple[np.ndarray, Ints, np.ndarray]:
    """Whether each old winner can be recognised later, its entry on the later problem or -1, and whether it failed."""
    identity = _identity(old, new)
    winners = pd.DataFrame({name: old.column(name, was) for name in identity}, index=range(len(was)))
    solution = codes(stacked(winners, new.table, identity), identity)
    wanted = right * len(solution) + solution[: len(was)]
    later = new.row_problem * len(solution) + solution[len(was) :]
    entries = pd.Series(np.arange(len(new.row)), later[new.row])
    entry = entries[~entries.index.duplicated()].reindex(wanted, fill_value=-1).to_numpy()
    known = winners.notna().any(axis=1).to_numpy()
    return known, np.where(known, entry, -1), np.isin(wanted, later[has_status(new.table, *FAULTS)])


def _identity(*sides: Scores) -> list[str]:
    """A name outlives a build of the library, so the index counts only where names are absent or shared."""
    given = [name for name in IDENTITY if all(name in side.table and side.table[name].notna().any() for side in sides)]
    if len(given) < len(IDENTITY):
        return given
    rows = (side.table[["solution"]].iloc[side.row].assign(problem=side.problem) for side in sides)
    return given if any(codes(each, each.columns).max(initial=-1) + 1 < len(each) for each in rows) else given[:1]


def _differences(old: Scores, new: Scores, was: Ints, now: Ints) -> list[str]:
    """For pairs of entries, text such as "DepthU 16 → 32, StreamK 0 → 3"."""
    later = set(parameter_columns(new.table)) if len(was) else set()
    found: list[list[str]] = [[] for _ in was]
    for name in (name for name in parameter_columns(old.table) if name in later) if later else ():
        values = map(_value, old.column(name, was)), map(_value, new.column(name, now))
        for words, first, second in zip(found, *values, strict=True):
            if first != second:
                words.append(f"{name} {first} → {second}")
    return [", ".join(words) for words in found]


def _value(cell: Any) -> str:
    """Equal for equal values, also where one of the tables went through a CSV."""
    cell = (tuple_of(cell) or cell) if isinstance(cell, str) else cell
    if isinstance(cell, list | tuple):
        return f"[{', '.join(map(_value, cell))}]"
    return "absent" if pd.isna(cell) else shown(cell)


def _builds(*sides: Scores) -> str:
    """A solution that is named by its index may be another kernel in another build."""
    if not all({LIBRARY_BUILD, SOLUTION_INDEX} <= set(side.table) for side in sides):
        return ""
    first, second = (set(side.table[LIBRARY_BUILD].dropna()) for side in sides)
    if first and second and first != second:
        return "The runs are of different builds of hipBLASLt, so equal indices may be different kernels."
    return ""
