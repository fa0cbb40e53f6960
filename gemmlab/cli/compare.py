"""`gemmlab compare`: gains and regressions between two benchmark files, or against a baseline."""

from typing import TYPE_CHECKING, Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import FELL_SHORT, say
from gemmlab.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


comparing_options = common.together(
    click.option("--baseline", metavar="NAME", help="A solution, such as Default or cuBLAS, or another file."),
    click.option(
        "--threshold", type=float, default=0.02, metavar="FRACTION", help="The least change that counts (0.02)."
    ),
    click.option("--ignore", multiple=True, metavar="FIELD", help="Pair problems that differ in this, such as device."),
)


def read_baseline(table: "pd.DataFrame", text: str | None, reading: dict[str, Any]) -> Any:
    """The table's solution of that name, or else the table of that file."""
    from gemmlab.analysis.baseline import solution_baseline

    return None if text is None else solution_baseline(table, text) or common.read_table([text], **reading)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="[BEFORE] AFTER")
@comparing_options
@click.option("--fail-on-regression", is_flag=True, help="Exit with 1 if anything is slower or newly failing.")
@click.option("--by", type=click.Choice(["problem", "solution"]), default="problem", help="What to pair (problem).")
@common.rows_option
@common.reading_options
@click.option("--csv", metavar="FILE", help="Write the whole comparison.")
@common.overwrite_option
def compare(
    files: tuple[str, ...],
    baseline: str | None,
    fail_on_regression: bool,
    threshold: float,
    ignore: tuple[str, ...],
    by: str,
    rows: int,
    csv: str | None,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Show what got faster or slower beyond the noise.

    BEFORE and AFTER are each a benchmark file, a folder of them, a study or a library. With --baseline, or with one
    file alone, AFTER's best other solutions are set against the baseline, by default the library's first choice.
    """
    from gemmlab import analysis
    from gemmlab.formats.own_csv import write_csv

    if len(files) > 2:
        raise InputError(f"Give one file or two, not {len(files)}. A folder counts as one.")
    if by == "solution" and len(files) == 1:
        raise InputError("--by solution follows each solution from one file to another. Give BEFORE and AFTER.")
    if csv and len(files) == 2 and baseline is not None:
        raise InputError("--csv writes one comparison. Leave out either BEFORE or --baseline.")
    common.require_writable(csv, overwrite)
    *earlier, new = (common.read_table([path], **reading) for path in files)
    comparisons = []
    if earlier and by == "solution":
        comparisons.append(analysis.compare(earlier[0], new, threshold=threshold, ignore=ignore, by=by))
    elif earlier:
        comparisons.append(analysis.changes(earlier[0], new, threshold=threshold, ignore=ignore))
    if baseline is not None or not earlier:
        comparisons.append(
            analysis.versus(new, read_baseline(new, baseline, reading), threshold=threshold, ignore=ignore)
        )
    say("\n\n".join(analysis.summary(comparison, rows=rows) for comparison in comparisons))
    if csv:
        write_csv(comparisons[0].sort_index(), csv, overwrite=overwrite)
    if fail_on_regression and any(len(analysis.regressions(comparison)) for comparison in comparisons):
        raise click.exceptions.Exit(FELL_SHORT)
