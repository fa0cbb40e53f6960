"""Tables and comparisons as a few lines of text, for a terminal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from gemmlab.analysis.compare import VERDICTS
from gemmlab.analysis.pareto import by_price, default_cost
from gemmlab.analysis.problems import basis_of, call_counts, labels
from gemmlab.analysis.scores import Flags, Scores, any_in, has_status, score
from gemmlab.analysis.winners import winners_of
from gemmlab.checks import checked_count
from gemmlab.gemm.table import DERIVED_COLUMNS, impossible_rows
from gemmlab.text import counted, grid, listed, printable


def summary(table: pd.DataFrame, *, rows: int = 20) -> str:
    """What a results table holds and who wins, or the outcome of a `gl.compare`, with at most `rows` problems."""
    compared = isinstance(table, pd.DataFrame) and {"verdict", "speedup"} <= set(table.columns)
    rows = checked_count("rows", rows, least=1)
    lines = _comparison(table, rows) if compared else _results(score(table), rows)
    # A file's text must not reach the terminal as control codes.
    return "\n".join(printable(line).rstrip() for line in lines).strip()


def _results(scores: Scores, rows: int) -> list[str]:
    table, best = scores.table, winners_of(scores)
    counts = [counted(len(table), "row"), counted(len(scores.problems), "problem")]
    counts += [counted(solutions, "solution")] if (solutions := table.get("solution", pd.Series()).nunique()) else []
    lines = [", ".join(counts)]
    for name in ("status", "device", "dtype", "basis"):
        if name in table and len(tally := table[name].value_counts().loc[lambda count: count > 0]):
            words = [
                f"{value}{' ' if name == 'status' else ': '}{count:,}" if len(tally) > 1 else str(value)
                for value, count in tally.items()
            ]
            lines.append(f"{name + ':':8}{', '.join(words) if name == 'status' else listed(words)}")
    if spoilt := int((has_status(table, "ok") & _condemned(scores)).sum()):
        lines.append(f"note:   {counted(spoilt, 'ok row')} left out, of solutions that were also wrong on that problem")
    if impossible := int(impossible_rows(table).sum()):
        lines.append(f"note:   {counted(impossible, 'ok row')} left out, with a rate above the device's peak")
    lines += [f"note:   {doubt}" for doubt in best.attrs["doubts"]]
    if best.empty:
        return [*lines, "", "No row has a valid timing.", *_untimed(scores, rows)]

    if (gain := best.attrs["gain"]) is not None:
        improved = f"{int((best['gain'] > 1).sum()):,} of {counted(int(best['gain'].notna().sum()), 'problem')}"
        lines.append(f"gain:   {gain:.3f}× over the first choice ({_mean(best)}); faster on {improved}")
    order = next(name for name in ("calls", "gflops", "us") if name in best and best[name].notna().any())
    if (cost := default_cost(scores)) and cost in DERIVED_COLUMNS:
        lines.append(f"front:  speed against {cost}, from each problem's cheapest solution to its fastest")
        best["front"] = _trade_offs(scores, cost)
    top = best.sort_values(order, ascending=order == "us", kind="stable").head(rows)
    columns = {
        "GFLOPS": "gflops",
        "µs": "us",
        "gain": "gain",
        "calls": "calls",
        "kernels on the front: cost at speed": "front",
        "winner": "solution",
    }
    lines += ["", *_grid(top, columns, scores.problems, len(best))]
    if unsolved := len(scores.problems) - len(best):
        lines += ["", f"Without a valid timing: {counted(unsolved, 'problem')}."]
    return lines


def _trade_offs(scores: Scores, cost: str) -> list[str]:
    """Each solved problem's front in a few words: its two ends, each as a cost and a share of the winner's speed."""
    price = scores.cost(cost)
    entries, on_front = by_price(scores, price)
    texts = {}
    for problem, front in pd.Series(entries[on_front]).groupby(scores.problem[entries[on_front]]):
        ends = dict.fromkeys(f"{price[end]:,.10g} at {scores.relative[end]:.0%}" for end in front.to_numpy()[[0, -1]])
        texts[problem] = f"{len(front)}: {' to '.join(ends)}"
    return [texts.get(problem, "") for problem in np.flatnonzero(scores.winner >= 0)]


def _condemned(scores: Scores) -> Flags:
    return any_in(scores.row_pair, has_status(scores.table, "wrong"))[scores.row_pair]


def _untimed(scores: Scores, rows: int) -> list[str]:
    problems = scores.problems.assign(calls=call_counts(scores))
    top = problems.sort_values("calls", ascending=False, kind="stable").head(rows)
    return ["", *_grid(top, {"calls": "calls"}, problems, len(problems))] if len(top) else []


def _comparison(result: pd.DataFrame, rows: int) -> list[str]:
    tally = result["verdict"].value_counts()
    lines = [f"{counted(len(result), 'row')}: {', '.join(f'{tally[v]:,} {v}' for v in VERDICTS if v in tally)}"]
    if (speedup := result.attrs.get("speedup")) is not None:
        basis = f", {basis_of(result)}" if "modelled" in basis_of(result) else ""
        lines.append(f"speedup: {speedup:.3f}× ({_mean(result)}){basis}")
    if baseline := result.attrs.get("baseline"):
        lines.insert(0, f"baseline: {baseline}")
    changed = result[~result["verdict"].isin(["same", "untimed"])]
    urgency = changed["verdict"].map(VERDICTS.index)
    top = changed.assign(
        urgency=urgency, size=changed["speedup"].where(lambda ratio: ratio < 1, 1 / changed["speedup"])
    )
    ranked = "lost_us" in result  # by the time lost, which says more than the ratio
    top = top.sort_values("urgency" if ranked else ["urgency", "size"], kind="stable").head(rows)
    unit, name = ("GFLOPS", "gflops") if result["gflops_before"].notna().any() else ("µs", "us")
    sides = {"before": "baseline", "after": "best other"} if baseline else {"before": "before", "after": "after"}
    columns = {f"{unit} {heading}": f"{name}_{side}" for side, heading in sides.items()}
    columns |= {name: name for name in ("speedup", "noise", "verdict", "solution_index", "solution")}
    columns |= {"solution": "solution_after"} if baseline else {"µs lost": "lost_us", "cause": "cause"}
    lines += ["", *_grid(top, columns, result, len(changed))] if len(top) else []
    return [*lines, "", result.attrs.get("note", "")]


def _mean(result: pd.DataFrame) -> str:
    return "total time, by call count" if result.attrs.get("weighted") else "geometric mean"


def _grid(top: pd.DataFrame, columns: Mapping[str, str], among: pd.DataFrame, total: int) -> list[str]:
    columns = {heading: name for heading, name in columns.items() if name in top}
    words = [heading for heading, name in columns.items() if not is_numeric_dtype(top[name].infer_objects())]
    rows = [
        {"problem": label} | {heading: _cell(name, row[name]) for heading, name in columns.items()}
        for label, row in zip(labels(top, among), top.to_dict("records"), strict=True)
    ]
    more = [f"… and {total - len(top):,} more"] if total > len(top) else []
    return [*grid(rows, left=["problem", *words]).split("\n"), *more]


def _cell(name: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value if len(value) <= 60 else f"{value[:38]}…{value[-21:]}"
    formats = {"gain": "{:.3f}×", "speedup": "{:.3f}×", "noise": "{:.1%}", "calls": "{:,.0f}", "solution_index": "{}"}
    return formats.get(name, "{:,.1f}" if abs(value) >= 100 else "{:.4g}").format(value)
