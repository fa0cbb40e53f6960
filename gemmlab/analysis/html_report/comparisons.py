"""The report's sections that set the results against an earlier run, and against a baseline."""

import pandas as pd
from markupsafe import Markup

from gemmlab.analysis.baseline import Baseline, first_choices, shared_entries, versus_of
from gemmlab.analysis.changes import FAILED, MISSING, NAMELESS, NOISE, OTHER_WON, SAME_SLOWER, changes_of
from gemmlab.analysis.compare import REGRESSIONS
from gemmlab.analysis.figures import plot_compare
from gemmlab.analysis.html_report.content import (
    Cell,
    Column,
    Part,
    Results,
    Section,
    Table,
    agreeing,
    duration,
    joined,
    numbers,
    percent,
    ratio,
    solutions,
    texts,
    whole,
)
from gemmlab.analysis.html_report.svg import svg_of
from gemmlab.analysis.problems import basis_of, labels, match
from gemmlab.analysis.scores import Scores, flags, floats
from gemmlab.errors import InputError
from gemmlab.gemm.table import FIRST_CHOICE
from gemmlab.text import clipped, counted

_OUTCOMES = {
    "newly failing": ("now fails", "now fail"),
    "slower": ("is slower", "are slower"),
    "faster": ("is faster", "are faster"),
    "same": ("is within the noise", "are within the noise"),
    "fixed": ("no longer fails", "no longer fail"),
    "still failing": ("still fails", "still fail"),
    "new": ("is new", "are new"),
    "gone": ("is gone", "are gone"),
    "untimed": ("lacks a timing", "lack a timing"),
}
_AGAINST = {"faster": "faster", "slower": "slower", "same": "within the noise", "newly failing": "failing"}
_CAUSES = (OTHER_WON, SAME_SLOWER, MISSING, FAILED)


def changes(old: Scores, name: str, threshold: float, ignored: list[str], results: Results) -> Section:
    new = results.scores
    found = changes_of(old, new, threshold, ignored)
    if set(found["verdict"]) == {"same"} and len(old.row) == len(new.row):
        pairs = match(old.problems, new.problems, ignored)[0]
        if shared_entries(old, new, pairs)[1]:
            raise InputError(f"The results and {name} hold the very same timings, so they are not two runs.")
    found["label"] = _labels(found)
    verdict, lost = found["verdict"], floats(found, "lost_us")
    worse = verdict.isin(REGRESSIONS).to_numpy()
    if "calls" in found:
        words = ["Time lost is how much longer a call takes, times the number of calls."]
    else:
        words = ["Time lost is how much longer one call takes, since no call counts are known."]
    if found["noise"].notna().any():
        words.append(f"A change counts if it exceeds both {percent(threshold)} and the noise of the two timings.")
    by_cause = found[worse].groupby("cause", sort=False)["lost_us"].agg(["size", lambda each: each.sum(min_count=1)])
    by_cause = by_cause.set_axis(["size", "lost"], axis=1).sort_values("lost", ascending=False)
    losses = found[worse | ((verdict == "same") & (lost > 0)).to_numpy()]
    others = found[~verdict.isin([*REGRESSIONS, "faster", "same"])]
    basis = _bases(found)
    body: list[Part] = [
        " ".join([*words, found.attrs["note"]]).strip(),
        Table.of(
            f"Regressions by cause{basis}",
            texts("Cause", by_cause.index),
            numbers("Problems", by_cause["size"], whole),
            numbers("µs lost", by_cause["lost"], bars=True),
        ),
        _change_table(
            results, f"Failures first, then by time lost, and last the losses within the noise{basis}", losses, 1
        ),
        *([_figure(found)] if found["speedup"].notna().sum() > 1 else []),
        _change_table(results, f"Gains, by time saved{basis}", found[verdict == "faster"], -1),
        Table.of(
            "Problems that cannot be compared",
            texts("Problem", others["label"], "problem"),
            texts("Verdict", others["verdict"]),
        ),
    ]
    return Section([*_what_regressed(found, name), *_crossed(found, ignored)], body, alarming=bool(worse.any()))


def _what_regressed(found: pd.DataFrame, name: str) -> list[str]:
    verdict = found["verdict"]
    worse = verdict.isin(REGRESSIONS)
    tally = verdict.value_counts()
    outcomes = joined([agreeing(tally[each], *words) for each, words in _OUTCOMES.items() if each in tally])
    if worse.any():
        lead = f"{int(worse.sum()):,} of {counted(len(found), 'problem')} regressed since {name}."
    elif found["speedup"].notna().any():
        lead = f"No problem that both runs timed has regressed since {name}."
    else:
        lead = f"No problem has a valid timing both here and in {name}."
    answer = [lead, f"In all, {outcomes}."] if len(tally) > 1 or not worse.any() else [lead]
    if (speedup := found.attrs["speedup"]) is not None:
        answer.append(f"Overall the results are {ratio(speedup)} as fast as before, {_mean(found)}.")
    if "slower" in tally:
        row = found[verdict == "slower"].iloc[0]
        calls = f"over {counted(round(row['calls']), 'call')}" if "calls" in found else "a call"
        why = f", where {row['cause']}" if row["cause"] in _CAUSES else ""
        if row["lost_us"] > 0:
            answer.append(f"The largest loss is {duration(row['lost_us'])} {calls} on {row['label']}{why}.")
    return answer


def _change_table(results: Results, caption: str, found: pd.DataFrame, sign: int) -> Table:
    winners = found["solution_before"], found["solution_after"]
    names = solutions("", results.short(winners[0]), *winners).cells
    cells = [
        Cell(_what_changed(row, found.attrs["threshold"]), under=under)
        for row, under in zip(found.to_dict("records"), names, strict=True)
    ]
    return Table.of(
        caption,
        texts("Problem", found["label"], "problem"),
        numbers("µs lost" if sign > 0 else "µs saved", sign * floats(found, "lost_us"), bars=True),
        numbers("Calls", floats(found, "calls"), whole),
        *_speeds(found, "Old", "New"),
        numbers("Speedup", found["speedup"], ratio),
        Column("What changed", "prose", cells),
        marks=found["verdict"].map({"same": "faint", "newly failing": "bad"}).fillna(""),
    )


def _what_changed(row: dict, threshold: float) -> str:
    cause, own = row["cause"], row["old_winner_speedup"]
    differs = clipped(row["differs"], 600) if isinstance(row["differs"], str) else ""
    if row["verdict"] == "newly failing":
        return "No solution works now" + (f": {cause}." if cause in _CAUSES else ".")
    if cause == NOISE:
        if row["noise"] > threshold:
            return f"Within the noise of {percent(row['noise'])}."
        return f"Within the noise: under {percent(threshold)}."
    if cause == NAMELESS:
        return "The cause is not known, since the solutions have no names."
    text = cause.capitalize()
    if cause == OTHER_WON:
        text += f", and the old winner runs at {ratio(own)} its earlier speed"
    return f"{text}. The new winner differs in {differs}." if differs else f"{text}."


def baseline(chosen: Baseline | None, threshold: float, ignored: list[str], results: Results) -> Section:
    scores = results.scores
    if chosen is None and not flags(scores.table, FIRST_CHOICE).any():
        raise InputError("No baseline was chosen, and the results do not mark the library's first choice.")
    chosen = chosen or first_choices(scores.table)
    found = versus_of(scores, chosen, threshold, ignored).sort_values("speedup", na_position="first", kind="stable")
    found["label"] = _labels(found)
    rival = "the fastest of the other solutions" if found.attrs["own"] else "the winner"
    words = (
        f"The baseline is {clipped(chosen.name, 700)}. On each problem it is set against {rival}. {found.attrs['note']}"
    )
    table = Table.of(
        f"Each problem against the baseline, the worst first{_bases(found)}",
        texts("Problem", found["label"], "problem"),
        *_speeds(found, "Baseline", "Best other" if found.attrs["own"] else "Winner"),
        numbers("Speedup", found["speedup"], ratio),
        numbers("Noise", found["noise"], percent),
        numbers("Calls", floats(found, "calls"), whole),
        texts("Verdict", found["verdict"].map(_AGAINST)),
        solutions("Solution", short := results.short(found["solution_before"]), found["solution_after"]),
        solutions("Baseline's solution", short, found["solution_before"].where(lambda names: names != chosen.name)),
        marks=found["verdict"].map({"newly failing": "bad"}).fillna(""),
    )
    figure = [_figure(found)] if found["speedup"].count() > 1 else []
    return Section([*_how_much_faster(results, found, chosen), *_crossed(found, ignored)], [words, *figure, table])


def _how_much_faster(results: Results, found: pd.DataFrame, chosen: Baseline) -> list[str]:
    name = chosen.name if len(chosen.name) <= 48 else "the baseline"
    tally, timed = found["verdict"].value_counts(), found.dropna(subset="speedup")
    subject = "The best other solution is" if found.attrs["own"] else "The winners are"
    if (speedup := found.attrs["speedup"]) is None:
        answer = [f"None of the problems that can be compared with {name} is ever called."]
    elif len(timed) == 1:
        answer = [f"{subject} {ratio(speedup)} as fast as {name} on {timed['label'].iloc[0]}."]
    else:
        answer = [f"{subject} {ratio(speedup)} as fast as {name}, {_mean(found)}."]
    if name != chosen.name:
        answer.append(f"The baseline is {clipped(results.short().get(chosen.name, chosen.name), 100)}.")
    counts = joined([f"{word} on {tally[each]:,}" for each, word in _AGAINST.items() if each in tally])
    if len(found) > 1:
        answer.append(f"Of {len(found):,} problems, the results are {counts}.")
    elif "same" in tally:
        answer.append("That is within the noise.")
    if timed["speedup"].nunique() > 1:
        low, high = (f"{ratio(row['speedup'])} on {row['label']}" for row in (timed.iloc[0], timed.iloc[-1]))
        answer.append(f"The range is from {low} to {high}.")
    if (left_out := len(results.scores.problems) - len(found)) > 0:
        answer.append(f"{agreeing(left_out, 'more lacks', 'more lack')} a valid timing on one side.")
    return answer


def _figure(found: pd.DataFrame) -> Markup:
    """Without the note, which stands above it."""
    found = found.copy()
    found.attrs["note"] = ""
    return svg_of(plot_compare(found))


def _labels(found: pd.DataFrame) -> list[str]:
    """An ignored field has a column for each side. The later one tells problems apart."""
    both = [name.removesuffix("_after") for name in found if name.endswith("_after")]
    return labels(found.rename(columns={f"{name}_after": name for name in both}))


def _speeds(found: pd.DataFrame, before: str, after: str) -> list[Column]:
    unit, name = ("GFLOPS", "gflops") if found["gflops_before"].notna().any() else ("µs", "us")
    return [
        numbers(f"{heading} {unit}", found[f"{name}_{side}"])
        for side, heading in (("before", before), ("after", after))
    ]


def _mean(found: pd.DataFrame) -> str:
    return "by total time over all calls" if found.attrs["weighted"] else "as a geometric mean"


def _bases(found: pd.DataFrame) -> str:
    return f" ({basis})" if (basis := basis_of(found)) else ""


def _crossed(found: pd.DataFrame, ignored: list[str]) -> list[str]:
    """A sentence for each ignored field in which the two sides really differ, such as the device or the basis."""
    sentences = []
    for name in ignored:
        if f"{name}_before" in found:
            before, after = (sorted(set(map(str, found[f"{name}_{side}"].dropna()))) for side in ("before", "after"))
            if before != after and name != "compute_units":
                sides = (joined(values[:4]) or "none stated" for values in (after, before))
                sentences.append(f"The two differ in {name}: {' against '.join(sides)}.")
    return sentences
