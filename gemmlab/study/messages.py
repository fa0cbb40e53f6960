"""What a study says: its progress bar, its summary, and what to know before trusting its figures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gemmlab.errors import warn_caller
from gemmlab.gemm.table import FAULTS
from gemmlab.study import ranking
from gemmlab.study.evaluator import Limits
from gemmlab.study.history import Record, Row
from gemmlab.text import counted, text_bar

# The machine counts as busy beyond either of these.
STALLED_SHARE = 0.1  # of the time, for which other programs had the cores
DISTURBED_SHARE = 0.2  # of the timings
ENDINGS = {
    "budget": "The budget is spent.",
    "finished": "The search is finished.",
    "seconds": "The time limit was reached, so the search is partial.",
    "stop": "It was stopped, so the search is partial.",
}


class StudyWarning(UserWarning):
    """A study's figures are not all that they seem."""


def warn(text: str) -> None:
    """The warning points at the user's own line."""
    warn_caller(text, StudyWarning)


@contextmanager
def progress_bar(record: Callable[[], Record], limits: Limits, show: bool | None) -> Iterator[Callable[[], None]]:
    """Yields the function that redraws it."""
    with text_bar(show) as draw:
        if not draw:
            yield lambda: None
            return
        first = record().history.measured

        def redraw() -> None:
            spec, _, history = record()
            leader = history.leader(spec.active[0]) if len(spec.active) == 1 else None
            best = f", best {leader.gflops:,.1f} GFLOPS {spec.basis}" if leader else ""
            spent = (history.measured - first) / max(limits.budget - first, 1) if limits.budget else 0.0
            passed = limits.elapsed / limits.seconds if limits.seconds else 0.0
            draw(max(spent, passed), f"{counted(history.measured, 'candidate')}{best}")

        yield redraw


def summary(record: Record) -> str:
    spec, state, history = record
    faults = Counter(row.status for row in history.rows[:] if row.status in FAULTS)
    rows = f" Rows with a fault: {', '.join(f'{n:,} {status}' for status, n in faults.items())}." if faults else ""
    return (
        f"{counted(history.measured, 'candidate')} in {counted(len(history.generations), 'generation')} of "
        f"{spec.backend} on {counted(len(spec.problems), 'problem')}, {spec.basis} on "
        f"{' and '.join(spec.devices)}.{rows} {ENDINGS.get(state.stopped or '', '')}"
    ).rstrip()


def why_no_winner(record: Record, task: int) -> str:
    """A sentence on a task where nothing ran correctly."""
    problem, device = record.spec.tasks[task]
    faults = Counter((row.status, row.note) for row in record.active_rows() if row.task == task and row.status != "ok")
    if not faults:
        return f"Nothing has been measured on {problem} ({device}) yet."
    (status, note), count = faults.most_common(1)[0]
    return f"No candidate works on {problem} ({device}): {count:,} {status}{f', with: {note}' if note else ''}"


def busy(rows: Sequence[Row]) -> str | None:
    timed = [row for row in rows if row.stalled is not None]
    if not timed:
        return None
    stalled = sum(row.stalled or 0.0 for row in timed) / len(timed)
    disturbed = sum(row.disturbed for row in timed)
    if stalled < STALLED_SHARE and disturbed < max(DISTURBED_SHARE * len(timed), 2):
        return None
    cause = "its speed kept changing"
    if stalled >= STALLED_SHARE:
        cause = f"other programs had the cores {stalled:.0%} of the time"
    effect = "Interrupted samples were left out, so the figures hold, but the search was slower."
    if disturbed:
        effect = (
            f"{disturbed:,} of {counted(len(timed), 'timing')} stayed disturbed when tried again, and are marked so. "
            "Those figures are lower than a quiet machine would give, and close rivals may be in the wrong order."
        )
    return f"The machine was busy: {cause} while kernels were timed. {effect}"


def implausible(rows: Sequence[Row]) -> str | None:
    """Of the rows that still count, those whose time cannot be true or is not the clock's."""
    if not any(row.doubtful for row in rows):
        return None
    standing = [row for own in ranking.by_task(rows).values() for row in ranking.standings(own)]
    remedy = "study.confirm() times the leaders again."
    if rates := [row.gflops or 0.0 for row in standing if row.impossible]:
        return (
            f"This study holds {counted(len(rates), 'rate')} above the device's peak, up to {max(rates):,.0f} GFLOPS. "
            f"Such a rate cannot be true, so it is marked as disturbed and ranked last. {remedy}"
        )
    if any(row.doubtful for row in ranking.winners(rows)):
        return (
            "An earlier release scaled some of this study's times, a winner's among them, so they are not what the "
            f"clock gave. {remedy}"
        )
    return None


def edits(names: Sequence[str]) -> str | None:
    if not names:
        return None
    return (
        f"This study's file holds {counted(len(names), 'edited listing')}, such as {names[0]!r}. A listing is code, so "
        "it is not run, confirmed or put in a library until you have read it with study.source(name) and agreed with "
        "trust_edits=True (--trust-edits) or study.trust_edits()."
    )
