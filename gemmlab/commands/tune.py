"""`gemmlab tune`: search sizes or a file's blocks, and print each winner beside the vendor's library."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gemmlab.commands import options
from gemmlab.commands.terminal import grid, note, say
from gemmlab.errors import GemmlabError, InputError
from gemmlab.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

    from gemmlab.studies.configs import Block
    from gemmlab.study import Study
    from gemmlab.targets.base import Target

_MOST_REFUSALS = 3  # shown for one block; a Range can give thousands that differ only in the size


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


@click.command()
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
@click.option("--pool", metavar="STUDY", help="Measure that study's winners in place of a search.")
@click.option("--study", "path", metavar="FILE", help="Save every measurement here, and resume from it.")
@click.option("--build-only", is_flag=True, help="Write and assemble the kernels, and run none.")
@click.option("--no-vendor", is_flag=True, help="Do not time the vendor's library.")
@click.option("--csv", metavar="FILE", help="Write every measurement as CSV.")
@options.overwrite_option
def tune(words: tuple[str, ...], **given: Any) -> None:
    """Find the fastest kernel for each size, and print it beside the vendor's.

    SIZE is column-major MxNxK or MxNxKxBATCH. FILE is a Tensile tuning config, a workload, or any file that
    `gemmlab read` opens. With neither --budget nor --seconds, a search takes up to 10 s a size.
    """
    options.require_writable(given["csv"], given["overwrite"])
    request = _request(given)
    target = options.chosen_target(given["target"], given["threads"])
    blocks = _blocks(words, target, options.given(dtype=given["dtype"], trans=given["trans"]))
    deadline = None if given["seconds"] is None else time.monotonic() + given["seconds"]
    tables, complete = [], True
    for number, block in enumerate(blocks, 1):
        if block.title:
            say("\n" * (number > 1) + block.title)
        _show_refusals(block)
        waiting = sum(len(later.problems) for later in blocks[number - 1 :]) or 1
        seconds = deadline and max(deadline - time.monotonic(), 0) * len(block.problems) / waiting
        try:
            if block.problems:
                table, solved = _run(block, target, request, seconds, _study_path(given["path"], number, len(blocks)))
                tables.append(table)
            complete &= not block.refusals and solved
        except GemmlabError as error:
            note(f"Error: {error}")
            complete = False
    if given["csv"] and tables:
        _write(tables, given["csv"], given["overwrite"])
    if not complete:
        click.get_current_context().exit(1 if tables else 2)


def _request(given: dict[str, Any]) -> _Request:
    settings, backend = options.assignments(given["settings"]), given["backend"]
    if given["pool"]:
        settings, backend = settings | {"pool": given["pool"]}, backend or "exhaustive"
    if given["build_only"] and (given["path"] or given["seconds"]):
        raise InputError("--build-only measures nothing, so it takes no --study or --seconds. Limit it with --budget.")
    lists = options.assignments(given["forks"], lists=True)
    return _Request(
        given["budget"], backend, given["seed"], lists, settings, given["build_only"], not given["no_vendor"]
    )


def _blocks(words: tuple[str, ...], target: "Target", fields: dict[str, str]) -> "list[Block]":
    from gemmlab.studies.configs import Block

    files = [word for word in words if not re.fullmatch(r"[\dx×X,\s-]+", word)]
    if not files:
        return [Block("", [Problem.parse(word, **fields) for word in words])]
    if not os.path.exists(files[0]):
        raise InputError(f"{files[0]!r} is neither a file nor a size. Write a size as MxNxK, such as 512x384x1024.")
    if len(words) > 1:
        raise InputError("Give either sizes or one file.")
    if fields:
        raise InputError(f"{files[0]} gives its own types and transposes, so it takes no --dtype or --trans.")
    return _file_blocks(files[0], target)


def _file_blocks(path: str, target: "Target") -> "list[Block]":
    from gemmlab.formats.tensile_config import read_config
    from gemmlab.studies import configs

    config = read_config(path)
    blocks = configs.blocks_of(config, target)
    for kind, names in configs.left_out(config, target).items():
        note(f"Left out, as target {target.name!r} does not implement these {kind}: {', '.join(names)}")
    return blocks


def _show_refusals(block: "Block") -> None:
    for refusal in block.refusals[:_MOST_REFUSALS]:
        note(f"Refused: {refusal}")
    if (more := len(block.refusals) - _MOST_REFUSALS) > 0:
        note(f"Refused: {more:,} more.")


def _study_path(path: str | None, number: int, blocks: int) -> Path | None:
    """Several blocks get a file each: run-1.gemmlab, run-2.gemmlab."""
    if path is None:
        return None
    return Path(path) if blocks == 1 or not Path(path).name else Path(path).with_stem(f"{Path(path).stem}-{number}")


def _run(
    block: "Block", target: "Target", request: _Request, seconds: float | None, path: Path | None
) -> "tuple[pd.DataFrame, bool]":
    """The block's rows, and whether every problem got a kernel."""
    from gemmlab.study import Study

    began, space = time.monotonic(), block.space
    if request.lists:
        space = (space or target.space(block.problems)).replace(request.lists)
        if grouped := [name for group in space.groups for entry in group for name in entry if name in request.lists]:
            raise InputError(f"{grouped[0]} is set by a group, which would override --fork. Change it in the group.")
    # The file's settings are for the file's backend.
    settings = (block.settings if request.backend in (None, block.backend) else {}) | request.settings
    backend = request.backend or block.backend
    study = Study(
        block.problems, target=target, space=space, backend=backend, seed=request.seed, path=path, settings=settings
    )
    if request.build_only:
        return _build(study, request.budget)
    if study.measured:
        note(f"Resuming {path}: {study}")
    try:
        study.run(request.budget, seconds and max(seconds - (time.monotonic() - began), 0))
    except KeyboardInterrupt:
        _report(study, vendor=False)
        if path:
            note(f"All that was measured is in {path}. Run the same command to resume.")
        raise
    _report(study, vendor=request.vendor)
    return study.results, len(study.best()) == len(study.problems)


def _build(study: "Study", budget: int | None) -> "tuple[pd.DataFrame, bool]":
    table = study.build(budget)
    failed = table[table["status"] != "untimed"]
    for row in failed[:_MOST_REFUSALS].itertuples():
        note(f"Failed: {row.solution}: {row.note}")
    say(f"Built {len(table) - len(failed):,} of {len(table):,} kernels, and ran none.")
    return table, failed.empty


def _report(study: "Study", *, vendor: bool) -> None:
    """Where there is a vendor, both rates are those of one alternating run."""
    from gemmlab.targets.base import Job

    rows = []
    for (problem, solution), best in zip(study.winners().items(), study.best().itertuples(), strict=True):
        job = Job(problem, study.candidate(solution), source=study.source(solution))
        timings = dict(study.target.versus_vendor(job)) if vendor else {}
        ours = timings.pop("gemmlab", best)
        row = {"problem": str(problem), "µs": f"{ours.us:,.2f}" if ours.us is not None else "", "GFLOPS": _rate(ours)}
        for name, theirs in timings.items():
            row |= {name: _rate(theirs), f"× {name}": f"{theirs.us / ours.us:.2f}" if ours.us and theirs.us else ""}
        rows.append(row | {"winner": solution})
    say(str(study))
    if rows:
        say(grid(rows, left=("problem", "winner")))


def _rate(timing: Any) -> str:
    return f"{timing.gflops:,.1f}" if timing.status == "ok" else str(timing.status)


def _write(tables: "list[pd.DataFrame]", path: str, overwrite: bool) -> None:
    import pandas as pd

    from gemmlab.formats.text import write_text

    write_text(path, pd.concat(tables, ignore_index=True).to_csv(index=False), overwrite=overwrite)
