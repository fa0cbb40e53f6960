"""`gemmlab bench`: run hipblaslt-bench, and summarise what it measured."""

import sys
from typing import Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import FELL_SHORT, say


# Only long options are ours, so that -m, -n and the rest pass through whole.
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--] [ARGUMENT]...")
@click.option("--yaml", metavar="FILE", help="A list of problems for hipblaslt-bench --yaml.")
@click.option("--commands", metavar="FILE", help="A file of hipblaslt-bench command lines, such as its own log.")
@click.option("--program", metavar="PATH", help="Where hipblaslt-bench is, if not on PATH or in ROCm's folder.")
@click.option("--idle", type=float, metavar="S", help="End a command that is silent for this long (600).")
@click.option("--seconds", type=float, metavar="S", help="End everything after this long.")
@click.option("--log", metavar="FILE", help="Keep the raw output in a new file.")
@click.option("--csv", metavar="FILE", help="Write the results table.")
@common.rows_option
@common.overwrite_option
def bench(arguments: tuple[str, ...], csv: str | None, rows: int, overwrite: bool, **launch: Any) -> None:
    """Run hipblaslt-bench and summarise its results.

    The ARGUMENTs go to it unchanged, with no shell: gemmlab bench -- -m 4096 -n 16 -k 1024 --algo_method all
    A time limit or Ctrl-C keeps the rows so far.
    """
    from gemmlab.analysis.report import summary
    from gemmlab.formats.own_csv import write_csv
    from gemmlab.targets.external.hipblaslt import run_bench

    common.require_writable(csv, overwrite)
    table = run_bench(arguments, watch=_show_count if sys.stderr.isatty() else None, **common.given(**launch))
    if csv:
        write_csv(table, csv, overwrite=overwrite)
    say(summary(table, rows=rows))
    if table.attrs["failures"]:
        raise click.exceptions.Exit(FELL_SHORT)


def _show_count(table: Any) -> None:
    click.echo(f"{len(table):,} rows\r", nl=False, err=True)
