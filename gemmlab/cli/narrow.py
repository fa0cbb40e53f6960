"""`gemmlab narrow`: from a Tensile config and its results to the next config."""

from typing import Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import note, say


@click.command()
@click.argument("config", metavar="CONFIG")
@click.argument("results", nargs=-1, required=True, metavar="RESULTS...")
@click.option(
    "--regret",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.02,
    metavar="SHARE",
    help="The share of its best speed that a size may lose (default 0.02).",
)
@click.option("-o", "--output", "--out", metavar="FILE", help="Write the next config. - is standard output.")
@common.sizes_option
@common.rows_option
@common.reading_options
@common.overwrite_option
def narrow(
    config: str,
    results: tuple[str, ...],
    regret: float,
    output: str | None,
    sizes: str | None,
    rows: int,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Shorten a Tensile config's lists, by its results.

    RESULTS is Tensile's output folder, its results files or a study. Every measured size stays within the regret of
    its best. Only the lists that change are rewritten: comments, order and all else stay.
    """
    from gemmlab.analysis.narrowing import narrow as narrow_config
    from gemmlab.formats.tensile.config import read_config
    from gemmlab.study import Study

    common.require_writable(None if output == "-" else output, overwrite)
    original = read_config(config, sizes=sizes)
    is_study = len(results) == 1 and common.is_study(results[0])
    table = Study.open(results[0]) if is_study else common.read_table(results, config=original, **reading)
    narrowed = narrow_config(original, table, regret)
    if output == "-":
        note(narrowed.summary(rows))
        click.echo(narrowed.config.to_yaml().encode(), nl=False)
        return
    say(narrowed.summary(rows))
    if output:
        narrowed.write(output, overwrite=overwrite)
    note(f"Wrote {output}." if output else "Nothing was written. Add -o FILE for the next config.")
