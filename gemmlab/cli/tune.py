"""`gemmlab tune`: search sizes or a file's blocks, and print each winner beside the vendor's library."""

import time
import warnings
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gemmlab.cli import options
from gemmlab.cli.blocks import blocks_named
from gemmlab.cli.scoreboard import print_winners
from gemmlab.cli.terminal import FELL_SHORT, REFUSED, note, say
from gemmlab.errors import GemmlabError, InputError

if TYPE_CHECKING:
    import pandas as pd

    from gemmlab.gemm.workload import Workload
    from gemmlab.study import Study
    from gemmlab.study.config import TuningBlock
    from gemmlab.targets.base import Target

_FAILURES_SHOWN = 3  # of a build; --csv has them all


@dataclass(frozen=True)
class _Request:
    """The options that hold for every block."""

    budget: int | None
    backend: str | None
    seed: int | None
    lists: dict[str, list[Any]]
    settings: dict[str, Any]
    build_only: bool
    vendor: bool
    trust_edits: bool


@click.command(epilog=f"\b\nExample configs: {Path(__file__).parents[1] / 'samples' / 'configs'}")
@click.argument("words", nargs=-1, required=True, metavar="SIZE... | FILE")
@options.target_options
@click.option("--budget", type=click.IntRange(1), metavar="N", help="Candidates to measure, in each block.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), metavar="S", help="A limit for all the searching.")
@click.option(
    "--backend", metavar="NAME", help="guided, ductile, exhaustive or random; by default guided or the file's."
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The search's seed (default 0).")
@click.option("--fork", "forks", multiple=True, metavar="NAME=V,V", help="Search these values of a fork parameter.")
@click.option("--setting", "settings", multiple=True, metavar="NAME=V", help="A backend setting, such as pop_size=32.")
@click.option("--pool", metavar="FILE", help="Measure only a study's or library's winners, or a table's solutions.")
@click.option("--study", "path", metavar="FILE", help="Save every measurement here, and resume from it.")
@click.option("--library", metavar="FILE", help="Save the winners as a library, to load or export.")
@click.option("--build-only", is_flag=True, help="Write and assemble the kernels, and run none.")
@click.option("--no-vendor", is_flag=True, help="Do not time the vendor's library.")
@click.option("--trust-edits", is_flag=True, help="Run the edited listings in the study's file. They are code.")
@click.option("--csv", metavar="FILE", help="Write every measurement as CSV.")
@options.overwrite_option
def tune(words: tuple[str, ...], **given: Any) -> None:
    """Tune sizes or a file, and print each winner beside the vendor's.

    SIZE is column-major MxNxK or MxNxKxBATCH. FILE is a Tensile tuning config, a workload, or any file that
    `gemmlab read` opens. With neither --budget nor --seconds, a search takes up to 10 s a size.
    """
    from gemmlab.formats.assemble import stack
    from gemmlab.formats.own_csv import write_csv

    warnings.filterwarnings("ignore", "The search is partial")  # the summary says so
    _require_outputs(given)
    request = _request(given)
    target = options.chosen_target(given["target"], given["threads"])
    blocks, workload = blocks_named(words, target, options.given(dtype=given["dtype"], trans=given["trans"]))
    deadline = None if given["seconds"] is None else time.monotonic() + given["seconds"]
    tables, studies, complete = [], [], True
    for number, block in enumerate(blocks, 1):
        if block.title:
            say(f"\n{block.title}" if number > 1 else block.title)
        for refusal in block.refusals:
            note(f"Refused: {refusal}")
        waiting = sum(len(later.problems) for later in blocks[number - 1 :]) or 1
        until = deadline and (now := time.monotonic()) + max(deadline - now, 0) * len(block.problems) / waiting
        complete &= not block.refusals
        try:
            if block.problems:
                studies.append(study := _study(block, target, request, _study_path(given["path"], number, len(blocks))))
                table, solved = _build(study, request.budget) if request.build_only else _run(study, request, until)
                tables.append(table)
                complete &= solved
        except GemmlabError as error:
            note(f"Error: {error}")
            complete = False
    if given["csv"] and tables:
        write_csv(stack(tables), given["csv"], overwrite=given["overwrite"])
    if given["library"]:
        _save_library(studies, workload, given["library"], given["overwrite"])
    if not complete:
        raise click.exceptions.Exit(FELL_SHORT if tables else REFUSED)


def _require_outputs(given: dict[str, Any]) -> None:
    for name in ("csv", "library"):
        options.require_writable(given[name], given["overwrite"])
    options.refuse_library(given["path"])
    paths = [Path(given[name]).resolve() for name in ("path", "csv", "library") if given[name]]
    if len(set(paths)) < len(paths):
        raise InputError("--study, --csv and --library each need a file of their own.")


def _request(given: dict[str, Any]) -> _Request:
    settings, backend = options.assignments(given["settings"]), given["backend"]
    if given["pool"]:
        settings, backend = settings | {"pool": _pool(given["pool"])}, backend or "exhaustive"
    if given["build_only"] and given["library"]:
        raise InputError("--build-only measures nothing, so it has no winners for --library.")
    if given["build_only"] and (given["path"] or given["seconds"]):
        raise InputError("--build-only measures nothing, so it takes no --study or --seconds. Limit it with --budget.")
    lists = options.assignments(given["forks"], lists=True)
    return _Request(
        given["budget"],
        backend,
        given["seed"],
        lists,
        settings,
        given["build_only"],
        not given["no_vendor"],
        given["trust_edits"],
    )


def _pool(path: str) -> Any:
    from gemmlab.formats.detect import is_library
    from gemmlab.library.file import read_library

    if options.is_study(path):
        return path
    return list(read_library(path)[0].winners().values()) if is_library(path) else options.read_table([path])


def _study_path(path: str | None, number: int, blocks: int) -> Path | None:
    """Several blocks get a file each: run-1.gemmlab, run-2.gemmlab."""
    if path is None:
        return None
    return Path(path) if blocks == 1 or not Path(path).name else Path(path).with_stem(f"{Path(path).stem}-{number}")


def _study(block: "TuningBlock", target: "Target", request: _Request, path: Path | None) -> "Study":
    from gemmlab.study import Study

    space = block.space
    if request.lists:
        space = (space or target.space(block.problems)).replace(request.lists)
        if grouped := [name for group in space.groups for entry in group for name in entry if name in request.lists]:
            raise InputError(f"{grouped[0]} is set by a group, which would override --fork. Change it in the group.")
    # The file's settings are for the file's backend.
    settings = (block.settings if request.backend in (None, block.backend) else {}) | request.settings
    backend = request.backend or block.backend
    return Study(
        block.problems,
        target=target,
        space=space,
        backend=backend,
        seed=request.seed,
        path=path,
        settings=settings,
        trust_edits=request.trust_edits,
    )


def _run(study: "Study", request: _Request, until: float | None) -> "tuple[pd.DataFrame, bool]":
    """The study's rows, and whether every problem got a kernel."""
    path = study.path
    if study.measured:
        note(f"Resuming {path}: {study}")
    try:
        study.run(request.budget, until and max(until - time.monotonic(), 0))
    except KeyboardInterrupt:
        print_winners(study, vendor=False)
        if path:
            note(f"All that was measured is in {path}. Run the same command to resume.")
        raise
    print_winners(study, vendor=request.vendor)
    return study.results, len(study.best()) == len(study.problems)


def _build(study: "Study", budget: int | None) -> "tuple[pd.DataFrame, bool]":
    table = study.build(budget)
    failed = table[table["status"] != "untimed"]
    for row in failed[:_FAILURES_SHOWN].itertuples():
        note(f"Failed: {row.solution}: {row.note}")
    say(f"Built {len(table) - len(failed):,} of {len(table):,} kernels, and ran none.")
    return table, failed.empty


def _save_library(studies: "list[Study]", workload: "Workload | None", path: str, overwrite: bool) -> None:
    """Where several blocks have one size, the fastest of their winners is kept."""
    libraries = [study.library(calls=workload) for study in studies if study.winners()]
    if not libraries:
        note(f"There is no winner, so {path} was not written.")
        return
    library = reduce(lambda ours, theirs: ours.merge(theirs), libraries)
    library.save(path, overwrite=overwrite)
    note(f"Saved the library as {path}.")
