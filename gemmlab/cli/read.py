"""`gemmlab read`: what a benchmark file holds, and the same in other formats."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from gemmlab import formats
from gemmlab.cli import common
from gemmlab.cli.common import say


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@common.config_option
@common.rows_option
@common.reading_options
@click.option("--csv", metavar="FILE", help="Write the results table.")
@click.option("--bench-yaml", metavar="FILE", help="Write the problems for hipblaslt-bench --yaml.")
@click.option("--problem-sizes", metavar="FILE", help="Write the problems as Tensile's ProblemSizes.")
@common.release_option
@click.option("--override", metavar="FILE", help="Write the winners as a hipBLASLt override file.")
@click.option("--git-version", metavar="HASH", help="With --override: hipBLASLt's hash, if the files state none.")
@common.overwrite_option
def read(
    files: tuple[str, ...], rows: int, overwrite: bool, release: str | None, git_version: str | None, **given: Any
) -> None:
    """Summarise benchmark files, a study or a library.

    The content tells the format. FILE may be a folder, a .gz, or - for standard input.
    An output named - goes to standard output, in place of the summary.
    """
    from gemmlab.analysis.report import summary

    writers: dict[str, Callable[..., str]] = {
        "csv": formats.write_csv,
        "bench_yaml": partial(formats.write_bench_yaml, release=release),
        "problem_sizes": partial(formats.write_problem_sizes, release=release),
        "override": partial(formats.write_override, git_version=git_version),
    }
    outputs = {write: path for option, write in writers.items() if (path := given.pop(option))}
    for path in outputs.values():
        common.require_writable(None if path == "-" else path, overwrite)
    table = common.read_table(files, **given)
    if "-" not in outputs.values():
        say(summary(table, rows=rows))
    for write, path in outputs.items():
        if path == "-":
            click.echo(write(table), nl=False)
        else:
            write(table, path, overwrite=overwrite)
