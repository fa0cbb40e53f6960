"""The report's account of what was read, and of what was left out."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

import numpy as np
import pandas as pd

from gemmlab.analysis.baseline import Baseline
from gemmlab.analysis.html_report.content import Facts, Section, agreeing, joined
from gemmlab.analysis.problems import call_counts
from gemmlab.analysis.scores import Scores, any_in, floats, has_status, score
from gemmlab.gemm.readings import parameter_columns, reading_columns
from gemmlab.gemm.table import FAULTS, impossible_rows
from gemmlab.text import clipped, counted, listed

MOST_LINES = 20
_ROLES = {"results": "The results", "before": "The earlier run", "baseline": "The baseline", "calls": "The calls"}
_UNNAMED = {"before": "the earlier run", "baseline": "the baseline table"}


def headline(parts: Mapping[str, Scores]) -> list[str]:
    """The few facts that stand under the title."""
    problems = pd.concat([part.problems for part in parts.values()])
    solutions = {name for part in parts.values() if part.named for name in pd.unique(part.names)}
    facts = [counted(len(problems.drop(columns="basis", errors="ignore").drop_duplicates()), "problem")]
    facts += [counted(len(solutions), "timed solution")] if solutions else []
    return facts + [listed(values) for name in ("dtype", "device") if (values := _values(problems, name))]


def what_was_read(
    scores: Scores, before: Scores | None, baseline: Baseline | None, log: pd.DataFrame | None, conditions: str
) -> tuple[Section, dict[str, str]]:
    """The section, and what the report calls the earlier run and the baseline's file."""
    given = {"results": scores, "before": before, "baseline": baseline and score(baseline.rows)}
    sides = {role: side for role, side in (given | {"calls": None if log is None else score(log)}).items() if side}
    short = _short_paths(path for side in sides.values() for path in _paths(side.table))
    body, doubts, names = [], [], {}
    for role, side in sides.items():
        table, where = side.table, "" if role == "results" else f" of {_ROLES[role].lower()}"
        lines = _contents(side, short) | {"Left out": list(_left_out(side, short)) or ["Nothing."]}
        if role == "results":
            lines = {"Filter": [conditions] if conditions.strip() else []} | lines | {"Calls": _calls(side, log)}
        body.append(Facts(_ROLES[role] if len(sides) > 1 else "", {k: v for k, v in lines.items() if v}))
        files = [short[path] for path in table.attrs.get("files", ()) if path != "<stream>"]
        ambiguous = role != "results" and table.attrs.get("files") == scores.table.attrs.get("files")
        names[role] = listed(files) if files and not ambiguous else _UNNAMED.get(role, "")
        if unused := table.attrs.get("unused_count", 0):
            doubts.append(f"{counted(unused, 'line')}{where} that could not be read")
        if faults := int(has_status(table, *FAULTS).sum()):
            doubts.append(f"{counted(faults, 'row')}{where} that failed, timed out or gave a wrong result")
    answer = [f"The results were filtered by “{conditions.strip()}”."] if conditions.strip() else []
    answer += [f"Left out: {joined(doubts)}."] if doubts else []
    if warned := sum(len(side.table.attrs.get("warnings", ())) for side in sides.values()):
        answer.append(f"Reading the files gave {counted(warned, 'warning')}.")
    return Section(answer, body, key="read", title="What was read"), names


def _paths(table: pd.DataFrame) -> set[str]:
    return {*table.attrs.get("files", ()), *(unused[0] for unused in table.attrs.get("unused", ()))}


def _short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path's last parts, as few as tell them all apart. The sender's folders are no business of the reader's."""
    parts = {path: PurePath(path).parts for path in paths}
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < len(set(parts.values())):
        depth += 1
    return {path: PurePath(*each[-depth:]).as_posix() for path, each in parts.items()}


def _values(table: pd.DataFrame, name: str) -> list[str]:
    return [clipped(str(value), 100) for value in table[name].dropna().unique()] if name in table else []


def _contents(scores: Scores, short: Mapping[str, str]) -> dict[str, list[str]]:
    table, attrs = scores.table, scores.table.attrs
    files = zip(attrs.get("files", ()), attrs.get("formats", ()), strict=False)
    rows = f"{counted(len(table), 'row')} on {counted(len(scores.problems), 'problem')}."
    ranked = _usable(scores) & any_in(scores.row_pair, scores.chosen)[scores.row_pair]
    if repeats := int(ranked.sum()) - len(scores.row):
        rows += f" {agreeing(repeats, 'row repeats', 'rows repeat')} a timing, and repeats count as their median."
    lists = {
        "Basis": _values(table, "basis") or ["The table does not say whether it was measured or modelled."],
        "Devices": _values(scores.problems, "device") or ["Not stated."],
        "Types": _values(scores.problems, "dtype"),
        "Transposes": _values(scores.problems, "trans"),
        "Versions": [f"{name} {value}" for name, value in attrs.get("versions", ())],
        "Parameters": [str(name) for name in parameter_columns(table)],
        "Other columns": [str(name) for name in reading_columns(table)],
    }
    lists["Basis"] = lists["Basis"] if len(scores.row) else []
    notes = []
    for note in sorted(attrs.get("notes", ()), key=lambda note: note not in attrs.get("warnings", ())):
        path = max((path for path in short if note.startswith(f"{path}: ")), key=len, default="")
        notes.append(short[path] + note.removeprefix(path) if path else note)
    return {
        "Files": _first([f"{short[path]} ({kind})" for path, kind in files]),
        "Rows": [rows],
        **{heading: [", ".join(_first(values, most=200))] for heading, values in lists.items() if values},
        "Notes": _first(notes),
    }


def _usable(scores: Scores) -> np.ndarray:
    timings = np.array([floats(scores.table, name) for name in ("gflops", "us")])
    timed = (np.isfinite(timings) & (timings > 0)).any(axis=0)
    return has_status(scores.table, "ok") & timed & ~impossible_rows(scores.table).to_numpy()


def _left_out(scores: Scores, short: Mapping[str, str]) -> Iterator[str]:
    table, usable = scores.table, _usable(scores)
    ok, impossible = has_status(table, "ok"), impossible_rows(table).to_numpy()
    faulty = any_in(scores.row_pair, has_status(table, *FAULTS))[scores.row_pair]
    unranked = usable & ~any_in(scores.row_pair, scores.chosen)[scores.row_pair]
    reasons = {
        "with a wrong result": has_status(table, "wrong"),
        "that failed": has_status(table, "failed"),
        "that timed out": has_status(table, "timeout"),
        "marked as skipped": has_status(table, "skipped"),
        "listed without a timing": has_status(table, "untimed") & np.isnan(floats(table, "calls")),
        "with a status that is not known": ~has_status(table, "ok", *FAULTS, "skipped", "untimed"),
        "with a rate above the device's peak": ok & impossible,
        "marked ok, but without a timing that can be ranked": (ok & ~usable & ~impossible) | (unranked & ~faulty),
        "that passed, of a solution that went wrong in another run on the same problem": unranked & faulty,
    }
    yield from (f"{counted(int(rows.sum()), 'row')} {why}." for why, rows in reasons.items() if rows.any())
    if count := table.attrs.get("unused_count", 0):
        unused = table.attrs.get("unused", ())[:MOST_LINES]
        yield f"{counted(count, 'line')} that could not be read" + (", beginning with:" if count > len(unused) else ":")
        yield from (f"{short[path]}{f', line {line}' if line else ''}: {reason}" for path, line, reason in unused)


def _calls(scores: Scores, log: pd.DataFrame | None) -> list[str]:
    if not len(scores.row):
        return []
    source = scores.table if log is None else log
    logged = np.nansum(floats(source, "calls")[has_status(source, "untimed")])
    if (counts := call_counts(scores, log)) is None:
        why = f"None of the log's {logged:,.0f} calls is of a timed problem" if logged else "No call counts are known"
        return [f"{why}, so every problem weighs the same."]
    counts = counts[scores.winner >= 0]
    lines = [f"{counts.sum():,.0f} calls of {counted(len(counts[counts > 0]), 'timed problem')} weigh the means."]
    if logged > counts.sum():
        lines.append(f"The log's other {logged - counts.sum():,.0f} calls are of problems with no timing.")
    return lines


def _first(lines: list[str], most: int = MOST_LINES) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]
