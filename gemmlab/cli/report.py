"""`gemmlab report`: benchmark files as one HTML page to send on."""

from typing import Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import note
from gemmlab.cli.compare import comparing_options, read_baseline


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-o", "--output", "--out", default="report.html", metavar="FILE", help="The page to write (report.html).")
@click.option("--before", multiple=True, metavar="FILE", help="An earlier run, to rank and explain regressions.")
@comparing_options
@click.option("--kernels", type=click.IntRange(1), default=4, metavar="K", help="How many kernels to choose (4).")
@click.option("--cost", metavar="COLUMN", help="What the fronts trade speed against.")
@click.option("--device", metavar="PART", help="The part whose ceilings the roofline has, such as MI300X.")
@click.option("--calls", metavar="FILE", help="A log of calls, whose counts weigh the problems.")
@click.option("--title", metavar="TEXT", help="The page's title; by default, the files' names.")
@common.config_option
@common.reading_options
@common.overwrite_option
def report(
    files: tuple[str, ...],
    output: str,
    before: tuple[str, ...],
    baseline: str | None,
    calls: str | None,
    config: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Write one HTML file that answers the usual questions.

    FILE is a benchmark file, a folder of them, a study or a library. The page opens offline, and prints.
    """
    from gemmlab.analysis import html_report

    common.require_writable(output, overwrite)
    chosen = {name: options.pop(name) for name in ("threshold", "ignore", "kernels", "cost", "device", "title")}
    table = common.read_table(files, config=config, **options)
    html_report.report(
        table,
        output,
        before=common.read_table(before, config=config, **options) if before else None,
        baseline=read_baseline(table, baseline, options),
        calls=common.read_table([calls]) if calls else None,
        overwrite=overwrite,
        **chosen,
    )
    note(f"Wrote {output}.")
