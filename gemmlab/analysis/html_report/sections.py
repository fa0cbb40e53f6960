"""The report's sections on one table. Each raises an InputError of one line if the data cannot support it."""

import numpy as np
import pandas as pd

from gemmlab.analysis import figures
from gemmlab.analysis.cover import regret_curve
from gemmlab.analysis.figures.canvas import NAMED_ROWS
from gemmlab.analysis.html_report.content import (
    Part,
    Results,
    Section,
    Table,
    agreeing,
    duration,
    joined,
    numbers,
    percent,
    rate,
    solutions,
    texts,
    whole,
)
from gemmlab.analysis.html_report.svg import svg_of
from gemmlab.analysis.importance import importance_of
from gemmlab.analysis.pareto import by_price, cost_column
from gemmlab.analysis.problems import labels
from gemmlab.analysis.roofline import roofline_of
from gemmlab.analysis.scores import Floats, Ints, floats, places, starts
from gemmlab.analysis.winners import winners_of
from gemmlab.errors import InputError
from gemmlab.gemm.device import Device
from gemmlab.gemm.table import DERIVED_COLUMNS, disturbed_rows
from gemmlab.text import clipped, counted, listed, shown

PANELS = 6
CURVE = 8  # kernels
NEAR = 0.95  # of the winner's speed
NOTABLE = 0.05  # the least importance that the opening mentions


def winners(results: Results) -> Section:
    scores, calls = results.scores, results.calls
    if not len(scores.problems):
        return Section(["The table has no rows."], why_not="The table has no rows.")
    best = scores.winner
    gflops = np.append(scores.values("gflops"), np.nan)[best]
    us = np.where((seconds := scores.seconds(best)) > 0, 1e6 * seconds, np.nan)
    second = np.where(scores.solutions > 1, best + 1, -1)
    spent = np.full(len(best), np.nan) if calls is None else calls * us
    order = np.arange(len(best)) if calls is None else np.lexsort((-calls, -spent))
    disturbed = np.append(disturbed_rows(scores.table).to_numpy()[scores.row], False)[best]
    table = Table.of(
        results.caption("Each problem's fastest solution") if len(scores.row) else "The problems",
        texts("Problem", results.labels[order], "problem"),
        numbers("GFLOPS", gflops[order], bars=True),
        numbers("µs", us[order]),
        None if calls is None else numbers("Calls", calls[order], whole),
        numbers("Share of time", (spent / (np.nansum(spent) or np.nan))[order], percent),
        numbers("Solutions", scores.solutions[order], whole) if scores.solutions.max() > 1 else None,
        numbers("Lead", 1 / np.append(scores.relative, np.nan)[second[order]] - 1, percent),
        numbers("Spread", np.append(np.where(scores.noise > 0, scores.noise, np.nan), np.nan)[best[order]], percent),
        solutions("Winner", results.short(), results.names(best[order])),
        texts("Note", np.select([best < 0, disturbed], ["no valid timing", "disturbed"], "")[order]),
    )
    if not len(scores.row):
        answer = ["No row has a valid timing, so nothing can be ranked.", _most_called(results)]
        return Section(list(filter(None, answer)), [table])

    found = winners_of(scores)
    answer = _who_wins(results, gflops, us)
    if len(results.solved) > 1 and np.nan_to_num(spent).max() > 0.1 * np.nansum(spent):
        heaviest = int(np.nanargmax(spent))
        answer.append(f"{results.labels[heaviest]} takes {spent[heaviest] / np.nansum(spent):.0%} of the total time.")
    if unsolved := len(best) - len(results.solved):
        answer.append(f"{agreeing(unsolved, 'problem has', 'problems have')} no valid timing.")
    if disturbed.any():
        answer.append(f"Other programs disturbed the timing of {counted(int(disturbed.sum()), 'winner')}.")
    key = ["Sizes are m×n×k, column-major."] if np.isfinite(gflops).any() else []
    key += ["Lead is how much faster the winner is than the runner-up."] if (second >= 0).any() else []
    if any(cell.full for column in table.columns for cell in column.cells):
        key.append("Long names are shortened: the words that all share are left out, and a click shows them.")
    found.attrs["note"] = " ".join(doubts := found.attrs["doubts"])
    figure = [svg_of(figures.plot_winners(found))] if len(found) > NAMED_ROWS or found["gain"].count() > 1 else []
    return Section([*answer, *doubts], [" ".join(key), table, *figure], alarming=bool(doubts))


def _most_called(results: Results) -> str:
    listing = f"The table lists {counted(len(results.labels), 'problem')}"
    if (calls := results.calls) is None or np.ptp(calls) == 0:
        return f"{listing}."
    most = results.labels[calls.argmax()]
    return f"{listing}, and {most} is called most: {calls.max():,.0f} of {calls.sum():,.0f} calls."


def _who_wins(results: Results, gflops: Floats, us: Floats) -> list[str]:
    scores, solved = results.scores, results.solved
    best, rated = scores.winner[solved], bool(np.isfinite(gflops).any())
    if len(solved) == 1:
        speed = rate(gflops[solved[0]]) if rated else f"{duration(us[solved[0]])} a call"
        name, label = clipped(results.names(best)[0], 100), results.labels[solved[0]]
        if len(scores.row) == 1:
            return [f"{label} runs at {speed}.", "Only one solution was timed" + (f": {name}." if name else ".")]
        return [
            f"The fastest of {len(scores.row):,} solutions runs {label} at {speed}.",
            f"It is {name + ', ' if name else ''}{percent(1 / scores.relative[1] - 1)} ahead of the runner-up.",
        ]
    if rated:
        top = int(np.nanargmax(gflops))
        speeds = f"The highest rate is {rate(gflops[top])}, on {results.labels[top]}."
    else:
        speeds = f"The best times run from {duration(np.nanmin(us))} to {duration(np.nanmax(us))}."
    if not (scores.named and scores.has_rivals):
        answer = [speeds]
        if (count := int(np.isfinite(gflops).sum())) > 2:
            answer.append(f"The median of the {count:,} problems' best rates is {rate(np.nanmedian(gflops))}.")
        if rated and np.isfinite(us).any():
            answer.append(f"The longest call takes {duration(np.nanmax(us))}, on {results.labels[np.nanargmax(us)]}.")
        if not scores.has_rivals:
            answer.append(f"{_alone(results)}, so the results do not say how much a winner gains.")
        return answer
    wins = pd.Series(results.names(best)).value_counts()
    name, most = clipped(results.short()[wins.index[0]], 100), int(wins.iloc[0])
    if len(wins) == 1:
        return [f"One solution wins each of the {len(solved):,} problems.", f"It is {name}.", speeds]
    if most == 1:
        return [f"Each of the {len(solved):,} problems has its own winner.", speeds]
    lead = f"{len(wins):,} different solutions win the {len(solved):,} problems."
    return [lead, f"{name} wins {most:,} of them" + (", the most." if most > wins.iloc[1] else "."), speeds]


def fronts(results: Results, wanted: str | None) -> Section:
    scores = results.scores
    if scores.solutions.max() < 2:
        raise InputError("No problem has two timed solutions, so there is nothing to trade.")
    if (cost := cost_column(scores, wanted)) is None or not scores.differ(price := scores.cost(cost)):
        lack = wanted or "any known cost, such as registers or workspace"
        raise InputError(f"No problem's solutions differ in {lack}, so there is no front to draw.")
    entries, on_front = by_price(scores, price)
    unpriced, front = len(price) - len(entries), entries[on_front]
    front = front[np.bincount(scores.problem[entries])[scores.problem[front]] > 1]
    first = starts(scores.problem[front])
    problem, cheapest, fastest = scores.problem[front[first]], front[first], front[np.append(first[1:], len(front)) - 1]
    near = front[scores.speed[front] >= NEAR * np.repeat(scores.speed[fastest], np.diff(first, append=len(front)))]
    near = near[starts(scores.problem[near])]

    drawn = _drawn(results, problem)
    rows = scores.table[np.isin(scores.row_problem, drawn)]
    how = "that take the most time" if results.calls is not None else "spread from the lowest rate to the highest"
    words = [f"A solution is on the front if no other is as good in both speed and {cost}, and better in one."]
    if cost in DERIVED_COLUMNS:
        words.append("That cost is worked out from the kernel's name and the sizes, not measured.")
    if len(drawn) < len(problem):
        words.append(f"The figure has {len(drawn)} problems {how}, and the table has all.")
    if unpriced:
        words.append(f"Left out for lack of that cost: {counted(unpriced, 'result')}.")
    table = Table.of(
        results.caption(f"Each problem's front against {cost}"),
        texts("Problem", results.labels[problem], "problem"),
        numbers("On the front", np.diff(first, append=len(front)), whole),
        numbers("Cost of the fastest", price[fastest], whole),
        numbers("Lowest cost", price[cheapest], whole),
        numbers("Its speed", scores.relative[cheapest], percent),
        numbers(f"Lowest cost within {1 - NEAR:.0%} of the winner", price[near], whole),
        solutions("That solution", results.short(), results.names(near)),
    )
    return Section((), [" ".join(words), svg_of(figures.plot_pareto(rows, cost)), table])


def _drawn(results: Results, problems: Ints) -> Ints:
    scores, best = results.scores, results.scores.winner[problems]
    if results.calls is not None:
        return problems[np.argsort(-results.calls[problems] * scores.seconds(best), kind="stable")[:PANELS]]
    spread = np.linspace(0, len(problems) - 1, min(PANELS, len(problems))).round().astype(int)
    return problems[np.argsort(scores.speed[best], kind="stable")[spread]]


def cover(results: Results, kernels: int) -> Section:
    scores, solved = results.scores, results.solved
    if len(solved) < 2:
        raise InputError("Only one problem was timed, so its winner is the only kernel needed.")
    if not scores.has_rivals:
        raise InputError(f"{_alone(results)}, so nothing says how a kernel does on the other problems.")
    curve = regret_curve(scores, sorted({*range(1, CURVE + 1), kernels}))
    chosen = curve[curve["kernels"] <= kernels].iloc[-1]
    count = int(chosen["kernels"])
    each = " on each device" if np.ptp(places(scores.problems)[solved]) else ""
    if count == 1:
        subject = f"The best single kernel{each}"
    else:
        subject = f"The best {count} kernels{'' if chosen['optimal'] else ' found'}{each}"

    # The chosen kernels come first, so that they are numbers 1 to k.
    sets = [_by_use(results, served) for served in curve["served"]]
    in_order = dict.fromkeys(np.concatenate([_by_use(results, chosen["served"]), *sets]))
    number = {name: at for at, name in enumerate(in_order, 1)}
    served = chosen["served"][chosen["served"] >= 0]
    regrets = pd.Series(1 - scores.relative[served]).groupby(scores.names[served], sort=False)
    uses = regrets.agg(["size", "mean", "max"]).reindex(list(number))
    used = uses["size"].notna().to_numpy()
    body: list[Part] = [
        "A problem's regret is the share of its best speed that it loses when it must use one of a few kernels. "
        "It is 100% if none of them has a valid timing there.",
        *([svg_of(figures.plot_regret_curve(curve))] if len(curve) > 1 else []),
        Table.of(
            results.caption(subject),
            numbers("No.", np.arange(used.sum()) + 1, whole),
            texts("Kernel", uses.index[used], "name"),
            numbers("Problems", uses["size"][used], whole),
            numbers("Mean regret", uses["mean"][used], percent),
            numbers("Worst", uses["max"][used], percent),
        ),
        Table.of(
            results.caption(f"The best choice for each number of kernels{each}"),
            numbers("Kernels", curve["kernels"], whole),
            numbers("Mean regret", curve["regret"], percent),
            numbers("Worst", curve["worst"], percent),
            numbers("Not served", curve["unserved"].where(curve["unserved"] > 0), whole),
            texts("Proven best", np.where(curve["optimal"], "yes", "no")),
            texts("Kernel numbers", [", ".join(map(str, sorted(number[name] for name in names))) for names in sets]),
            marks=np.where(curve["kernels"] == count, "chosen", ""),
        ),
        Table.of(
            "The other kernels of those choices",
            numbers("No.", np.arange(used.sum(), len(used)) + 1, whole),
            texts("Kernel", uses.index[~used], "name"),
        ),
    ]
    return Section(_what_is_lost(subject, curve, chosen), body)


def _what_is_lost(subject: str, curve: pd.DataFrame, chosen: pd.Series) -> list[str]:
    verb = "loses" if chosen["kernels"] == 1 else "lose"
    if chosen["worst"] == 0:
        answer = [f"{subject} {verb} nothing against each problem's own winner."]
    else:
        mean = "weighted by total time" if curve.attrs["weighted"] else "on average"
        answer = [f"{subject} {verb} {percent(chosen['regret'])} of the winners' speed, {mean}."]
        if unserved := chosen["unserved"]:
            answer.append(f"On {counted(unserved, 'problem')} no chosen kernel has a valid timing: a loss of 100%.")
        else:
            answer.append(f"The worst problem loses {percent(chosen['worst'])}.")
    if chosen["kernels"] > 1:
        answer.append(f"The best single kernel loses {percent(curve['regret'].iloc[0])}.")
    return answer


def _alone(results: Results) -> str:
    several = results.scores.solutions.max() > 1
    return "Most problems have only one timed solution" if several else "No problem has two timed solutions"


def _by_use(results: Results, served: Ints) -> np.ndarray:
    """The names of the kernels that serve some problem, the busiest first."""
    return pd.Series(results.scores.names[served[served >= 0]]).value_counts().index.to_numpy(object)


def parameters(results: Results) -> Section:
    if not results.scores.has_rivals:
        raise InputError(f"{_alone(results)}, so no parameter's effect can be seen.")
    found = importance_of(results.scores)
    if found.empty:
        raise InputError(found.attrs["note"])
    if found["importance"].isna().all():
        varying = listed([str(name) for name in found["parameter"]])
        raise InputError(
            f"Every solution has its own value of {varying}, so no parameter's effect can be told from noise."
        )
    words = (
        "Importance is the share of the variance of log speed, within problems, that a parameter explains alone. "
        "The loss is the mean regret from fixing it at its best value and tuning the rest. "
        "Where parameters were not varied independently, as in a search, one can take the credit for another."
    )
    absent = found["best_value"].map(lambda value: value is None or value is pd.NA or value != value)
    table = Table.of(
        results.caption("The parameters that vary"),
        texts("Parameter", found["parameter"]),
        numbers("Importance", found["importance"], percent),
        numbers("Values", found["values"], whole),
        texts("Best value", found["best_value"].map(shown).mask(absent, "absent")),
        numbers("Loss if fixed", found["regret"], percent),
        texts("Changes with", found["same_as"]),
    )
    return Section(_what_matters(found), [words, svg_of(figures.plot_importance(found)), table])


def _what_matters(found: pd.DataFrame) -> list[str]:
    """Parameters whose importance rounds to the same percentage are named together."""
    top = found.iloc[0]
    if not top["importance"] >= NOTABLE:
        return []
    shares = found["importance"].map("{:.0%}".format)
    level = [clipped(str(name), 60) for name in found["parameter"][shares == shares.iloc[0]]]
    if len(level) == 1:
        lead, each = f"{level[0]} matters most.", "it"
    else:
        lead, each = f"{joined(level) if len(level) < 5 else listed(level)} matter most.", "each"
    answer = [lead, f"Alone, {each} explains {shares.iloc[0]} of the variation in speed among a problem's solutions."]
    if twins := [str(name) for name in found["parameter"][found["same_as"] == top["parameter"]]]:
        answer.append(f"{level[0]} always changes together with {listed(twins)}, so either may be the cause.")
    return answer


def roofline(results: Results, device: Device | None) -> Section:
    found = roofline_of(results.scores, device)
    if found.empty:
        raise InputError("No timed problem has both sizes and a type, so its arithmetic intensity is not known.")
    efficiency, ceilings = floats(found, "efficiency"), found.attrs["ceilings"]
    roofed, answer = np.isfinite(efficiency), []
    if not roofed.any() and len(found) < 3:
        raise InputError(_why_no_roof(found, device, some=False))
    words = ["Each point is a problem's winner. Its intensity counts each matrix once, the least that can move."]
    words += ceilings
    if not roofed.all():
        words.append(_why_no_roof(found[~roofed], device, some=bool(roofed.any())))
    if left_out := len(results.solved) - len(found):
        words.append(f"Left out for lack of sizes or a type: {counted(left_out, 'problem')}.")
    if roofed.any():
        memory, share = int((found["bound"] == "memory").sum()), percent(np.median(efficiency[roofed]))
        lead = f"The winner reaches {share}" if roofed.sum() == 1 else f"The median winner reaches {share}"
        answer = [
            f"{lead} of the roofline.",
            f"Memory sets that limit for {memory:,} of {counted(int(roofed.sum()), 'problem')}.",
        ]
        if above := int((efficiency > 1).sum()):
            answer.append(
                f"{agreeing(above, 'lies', 'lie')} above it: the data stayed in cache, or the device is another."
            )
    order = np.argsort(efficiency, kind="stable")[: roofed.sum()]
    table = Table.of(
        results.caption("Each winner against its roof, the farthest below it first"),
        texts("Problem", np.array(labels(found, results.scores.problems), object)[order], "problem"),
        numbers("FLOPs a byte", floats(found, "intensity")[order]),
        numbers("GFLOPS", floats(found, "gflops")[order]),
        numbers("Roof", floats(found, "roof_gflops")[order]),
        numbers("Share of roof", efficiency[order], percent, bars=True),
        texts("Bound by", found["bound"].iloc[order]),
    )
    found.attrs |= {"note": "", "ceilings": ()}  # they stand above the figure
    return Section(answer, [" ".join(words), svg_of(figures.plot_roofline(found)), table])


def _why_no_roof(roofless: pd.DataFrame, device: Device | None, *, some: bool) -> str:
    lead = f"No ceiling is known for {counted(len(roofless), 'problem')}" if some else "No ceiling is known"
    names = [str(name) for name in roofless.reindex(columns=["device"])["device"].dropna().unique()]
    types = joined([str(name) for name in roofless["dtype"].unique()][:6])
    if device:
        return f"{lead}: {device.name} lacks a bandwidth, or a peak for {types}."
    why = f"“{listed(names)}” names no single part with a peak for {types}" if names else "the results name no device"
    fitting = [part.name for part in Device.predefined() if any(part.architecture in name for name in names)]
    example = f", such as {fitting[0]}," if fitting else ""
    alone = ", in a report on one device's rows" if len(names) > 1 else ""
    return f"{lead}: {why}. Name the part{example} with the option “device”{alone}."
