"""A study's winners, each beside the vendor's library."""

from typing import TYPE_CHECKING, Any

from gemmlab.commands.terminal import grid, note, say

if TYPE_CHECKING:
    from gemmlab.study import Study

_UNSTEADY = 0.25  # a spread beyond which a ratio says more about the machine's load than about the kernels


def print_winners(study: "Study", *, vendor: bool) -> None:
    """Where there is a vendor, both rates are those of one alternating run."""
    from gemmlab.targets.base import Job

    rows, spreads = [], []
    for (problem, solution), best in zip(study.winners().items(), study.best().itertuples(), strict=True):
        job = Job(problem, study.candidate(solution), source=study.source(solution))
        timings = dict(study.target.versus_vendor(job)) if vendor else {}
        ours = timings.pop("gemmlab", best)
        row = {"problem": str(problem), "µs": f"{ours.us:,.2f}" if ours.us is not None else "", "GFLOPS": _rate(ours)}
        for name, theirs in timings.items():
            spreads.append(spread := max(ours.spread or 0, theirs.spread or 0))
            ratio = f"{'~' * (spread > _UNSTEADY)}{theirs.us / ours.us:.2f}" if ours.us and theirs.us else ""
            row |= {name: _rate(theirs), f"× {name}": ratio}
        rows.append(row | {"winner": solution})
    say(str(study))
    if rows:
        say(grid(rows, left=("problem", "winner")))
    if (worst := max(spreads, default=0)) > _UNSTEADY:
        note(
            f"Warning: do not trust a ratio marked ~: its timings spread by up to {worst:.0%}, as on a busy machine, "
            "where threads stall. Run again when it is idle, or with fewer --threads."
        )
    if missing := len(study.problems) - len(rows):
        say(f"No winner on {missing:,} of {len(study.problems):,} problems.")


def _rate(timing: Any) -> str:
    return f"{timing.gflops:,.1f}" if timing.status == "ok" else str(timing.status)
