"""A run's progress bar, and the sentence that sums a study up."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from gemmlab.studies.history import History
from gemmlab.studies.limits import Limits
from gemmlab.table import FAULTS

ENDINGS = {
    "budget": "The budget is spent.",
    "finished": "The search is finished.",
    "seconds": "The time limit was reached, so the search is partial.",
    "stop": "It was stopped, so the search is partial.",
}


@contextmanager
def progress_bar(history: History, limits: Limits, show: bool | None) -> Iterator[Callable[[], None]]:
    """Yields the function that redraws it. A text bar, unlike a widget, leaves nothing broken in a saved notebook."""
    notebook = "ipykernel" in sys.modules and type(sys.stdout).__module__.startswith("ipykernel")
    if not ((notebook or sys.stderr.isatty()) if show is None else show):
        yield lambda: None
        return
    stream, first = sys.stdout if notebook else sys.stderr, history.measured
    layout = "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with tqdm(total=1.0, file=stream, bar_format=layout, leave=False, mininterval=0.2, miniters=0) as bar:

        def redraw() -> None:
            spent = (history.measured - first) / max(limits.budget - first, 1) if limits.budget else 0.0
            passed = limits.elapsed / limits.seconds if limits.seconds else 0.0
            bar.set_description_str(f"{counted(history.measured, 'candidate')}{_leader(history)}", refresh=False)
            bar.update(min(max(spent, passed), 1.0) - bar.n)

        yield redraw


def summary(history: History) -> str:
    facts = history.facts
    faults = Counter(row.status for row in history.rows[:] if row.status in FAULTS)
    rows = f" Rows with a fault: {', '.join(f'{n:,} {status}' for status, n in faults.items())}." if faults else ""
    return (
        f"{counted(history.measured, 'candidate')} in {counted(len(history.generations), 'generation')} of "
        f"{facts['backend']} on {counted(len(history.problems), 'problem')}, {facts['basis']} on "
        f"{' and '.join(facts['devices'])}.{rows} {ENDINGS.get(facts['stopped'], '')}"
    ).rstrip()


def why_no_winner(history: History, task: int) -> str:
    """A sentence on a task where nothing ran correctly."""
    problem, device = history.tasks[task]
    faults = Counter((row.status, row.note) for row in history.rows[:] if row.task == task and row.status != "ok")
    if not faults:
        return f"Nothing has been measured on {problem} ({device}) yet."
    (status, note), count = faults.most_common(1)[0]
    return f"No candidate works on {problem} ({device}): {count:,} {status}{f', with: {note}' if note else ''}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _leader(history: History) -> str:
    leader = history.leader(history.active[0]) if len(history.active) == 1 else None
    return f", best {leader.gflops:,.1f} GFLOPS {history.facts['basis']}" if leader else ""
