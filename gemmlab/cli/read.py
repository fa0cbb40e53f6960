"""`gemmlab read`: what a benchmark file holds, and the same in other formats."""

from functools import partial
from typing import Any

import click

from gemmlab import formats
from gemmlab.cli import common
from gemmlab.cli.common import say

_WRITERS = {
    "csv": "write_csv",
    "bench_yaml": "write_bench_yaml",
    "problem_sizes": "write_problem_sizes",
    "override": "write_override",
}


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--config", metavar="FILE", help="The Tensile config of the results, whose fork parameters to join.")
@common.rows_option
@common.reading_options
@click.option("--csv", metavar="FILE", help="Write the results table.")
@click.option("--bench-yaml", metavar="FILE", help="Write the problems for hipblaslt-bench --yaml.")
@click.option("--problem-sizes", metavar="FILE", help="Write the problems as Tensile's ProblemSizes.")
@common.release_option
@click.option("--override", metavar="FILE", help="Write the winners as a hipBLASLt override file.")
@click.option("--git-version", metavar="HASH", help="With --override: hipBLASLt's hash, if the files state none.")
@common.overwrite_option
def read(files: tuple[str, ...], rows: int, overwrite: bool, git_version: str | None, **reading: Any) -> None:
    """Summarise benchmark files, a study or a library.

    The content tells the format. FILE may be a folder, a .gz, or - for standard input.
    An output named - goes to standard output, in place of the summary.
    """
    from gemmlab.analysis.report import summary

    release = {"release": reading.pop("release")}
    options = {
        "write_override": {"git_version": git_version},
        "write_bench_yaml": release,
        "write_problem_sizes": release,
    }
    outputs = {writer: path for option, writer in _WRITERS.items() if (path := reading.pop(option))}
    for path in outputs.values():
        common.require_writable(None if path == "-" else path, overwrite)
    table = common.read_table(files, **reading)
    if "-" not in outputs.values():
        say(summary(table, rows=rows))
    for writer, path in outputs.items():
        write = partial(getattr(formats, writer), **options.get(writer, {}))
        if path == "-":
            click.echo(write(table), nl=False)
        else:
            write(table, path, overwrite=overwrite)
