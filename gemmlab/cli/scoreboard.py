"""A study's winners, each beside the vendor's library."""

from typing import TYPE_CHECKING, Any

from gemmlab.cli.terminal import grid, note, say

if TYPE_CHECKING:
    from gemmlab.study import Study


def print_winners(study: "Study", *, vendor: bool) -> None:
    """Where there is a vendor, both rates are those of one alternating run."""
    from gemmlab.gemm.table import problem_of, records_of
    from gemmlab.targets.timing import UNSTEADY

    timed = {problem_of(row): {row["solution"]: row} for row in records_of(study.best())}
    for row in records_of(study.versus_vendor()) if vendor else []:
        timed[problem_of(row)][row["solution"]] = row
    rows, marked = [], list[float]()
    for problem, solution in study.winners().items():
        ours = timed[problem].pop(solution)
        row = {"problem": str(problem), "µs": f"{ours['us']:,.2f}" if "us" in ours else "", "GFLOPS": _rate(ours)}
        for name, theirs in timed[problem].items():
            ratio = f"{theirs['us'] / ours['us']:.2f}" if ours.get("us") and theirs.get("us") else ""
            spread = max(ours.get("spread", 0), theirs.get("spread", 0))
            if ratio and (ours["disturbed"] or theirs["disturbed"] or spread > UNSTEADY):
                ratio = f"~{ratio}"
                marked.append(spread)
            row |= {name: _rate(theirs), f"× {name}": ratio}
        rows.append(row | {"winner": solution})
    say(str(study))
    if rows:
        say(grid(rows, left=("problem", "winner")))
    if marked:
        note(
            "Warning: do not trust a ratio marked ~: its timings were disturbed, and spread by up to "
            f"{max(marked):.0%}. Run again when other programs are idle, or with fewer --threads."
        )
    if missing := len(study.problems) - len(rows):
        say(f"No winner on {missing:,} of {len(study.problems):,} problems.")


def _rate(row: dict[str, Any]) -> str:
    return f"{row['gflops']:,.1f}" if row["status"] == "ok" else str(row["status"])
