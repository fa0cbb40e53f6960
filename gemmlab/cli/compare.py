"""`gemmlab compare`: gains and regressions between two benchmark files."""

from typing import Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import FELL_SHORT, say


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("--fail-on-regression", is_flag=True, help="Exit with 1 if anything is slower or newly failing.")
@click.option("--threshold", type=float, default=0.02, metavar="FRACTION", help="The least change that counts (0.02).")
@click.option("--ignore", multiple=True, metavar="FIELD", help="Pair problems that differ in this, such as device.")
@click.option("--by", type=click.Choice(["problem", "solution"]), default="problem", help="What to pair (problem).")
@common.rows_option
@common.reading_options
@click.option("--csv", metavar="FILE", help="Write the whole comparison.")
@common.overwrite_option
def compare(
    before: str,
    after: str,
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

    BEFORE and AFTER are each a benchmark file, a folder of them, a study or a library.
    """
    from gemmlab.analysis.compare import compare, regressions
    from gemmlab.analysis.report import summary
    from gemmlab.formats.own_csv import write_csv

    common.require_writable(csv, overwrite)
    old, new = (common.read_table([path], **reading) for path in (before, after))
    comparison = compare(old, new, threshold=threshold, ignore=ignore, by=by)
    say(summary(comparison, rows=rows))
    if csv:
        write_csv(comparison, csv, overwrite=overwrite)
    if fail_on_regression and len(regressions(comparison)):
        raise click.exceptions.Exit(FELL_SHORT)
