"""`read_bench`: benchmark files of any known format, as one results table."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from gemmlab.caching import no_collection
from gemmlab.errors import FormatError, InputError, unknown
from gemmlab.files import PathLike, name_of, path_of, size_of
from gemmlab.formats.assemble import combine, in_order
from gemmlab.formats.detect import known_formats, read_source
from gemmlab.formats.devices import one_spelling
from gemmlab.formats.report import Report, attach, warn_of
from gemmlab.formats.roles import keep_apart
from gemmlab.formats.sheet import key_of
from gemmlab.formats.source import Options
from gemmlab.formats.tensile import output
from gemmlab.formats.tensile.config import Config, as_config
from gemmlab.formats.tensile.join import joined
from gemmlab.formats.tensile.results import COLUMN


def read_bench(
    *sources: Any,
    columns: Mapping[str, str] | None = None,
    unit: str | None = None,
    row_major: bool | None = None,
    decimal: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    config: Config | PathLike | None = None,
    roles: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The results table of paths, folders or open files, or of a list of them. The content tells each one's format.

    `columns` maps our names to those of a CSV that is not recognised, as in `{"m": "Rows", "ms": "Elapsed"}`.
    `unit` is that of a Triton report which states none. `row_major` overrules a CSV's usual order of m and n.
    `decimal` is "." or ",", for numbers that could be either. `defaults` fills what a file leaves out, such as
    `{"dtype": "f16", "device": "MI300X"}`. Lines that cannot be used give a warning, and are in `attrs["unused"]`.

    `config` is the Tensile config that the results came from. Its fork parameters then become the table's, in the
    values that it asked for, and `config_block` says which block each solution is of.

    `roles` says what further columns are, as in `{"tp_size": "problem", "split": "solution", "watts": "reading"}`.
    """
    options = Options(
        columns, unit, row_major, decimal, {} if defaults is None else defaults, {} if roles is None else roles
    )
    table, reports = read_files(sources, options, config=None if config is None else as_config(config))
    warn_of(table, reports)
    return table


@no_collection()
def read_files(
    sources: Sequence[Any],
    options: Options,
    watch: Callable[[float], None] = lambda share: None,
    config: Config | None = None,
) -> tuple[pd.DataFrame, list[Report]]:
    """The table and each file's report, without a warning. `watch` hears what share has been read, and may raise."""
    files = list(_files(sources))
    total, done = sum(size_of(source) for source, _ in files), 0

    def count(taken: int) -> None:
        nonlocal done
        done += taken
        watch(done / max(total, done, 1))

    tables, reports = [], []
    for source, named in files:
        reports.append(report := Report(name_of(source)))
        try:
            tables.append((report.file, _read(source, report, options, config, count)))
        except FormatError as error:
            if named:
                raise
            # A folder holds other things too. Each is listed, and spoils none of the rest.
            reports[-1] = Report(report.file)
            reports[-1].leave_out(None, str(error).removeprefix(report.file).lstrip(":, ").partition("\n")[0])
    if not tables:
        reasons = "".join(f"\n  {report.unused[0]}" for report in reports[:10])
        raise FormatError(f"Found no benchmark file in {', '.join(map(str, sources))}.{reasons}\n{known_formats()}")
    asked = {key: None for report in reports for key in sorted(report.asked)}
    for name in options.roles:
        if key_of(str(name)) not in asked:
            raise InputError(f"roles: {unknown('further column', name, asked or ['(none)'])}")
    readings = {name for report in reports for name in report.readings}
    first = next(report for report in reports if report.format)
    table = keep_apart(one_spelling(combine(tables, readings), first), first)
    return attach(in_order(table, readings), reports), reports


def _files(sources: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Each file, and whether the caller named it or it was only found in a folder."""
    if not (sources := list(sources)):
        raise InputError("There is no file to read. Pass a path, a folder or an open file, or a list of them.")
    for source in sources:
        if isinstance(source, str) and "\n" in source:
            raise InputError("That is text, not a path. Pass io.StringIO(text).")
        if isinstance(source, str | os.PathLike) and os.path.isdir(folder := path_of(source)):
            yield from ((path, False) for path in output.files_in(folder))
        elif isinstance(source, Iterable) and not isinstance(source, str | bytes | pd.DataFrame | Mapping):
            yield from [(source, True)] if hasattr(source, "read") else _files(source)
        else:
            yield source, True


def _read(
    file: Any, report: Report, options: Options, config: Config | None, count: Callable[[int], None]
) -> pd.DataFrame:
    table, stated, place = read_source(file, report, options, count), None, None
    if COLUMN in table:  # Tensile's results, of which the files around them say more
        if isinstance(file, str | os.PathLike):
            run = output.run_of(file)
            (table, stated), place = output.described(table, run, report), run.place
        table = table.drop(columns=COLUMN)
    return joined(table, config.searches, report, stated=stated, place=place) if config and len(table) else table
