"""`gemmlab tune`: search sizes or a file's blocks, and print each winner beside the vendor's library."""

import os
import re
import time
import warnings
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import FELL_SHORT, REFUSED, note, say
from gemmlab.errors import GemmlabError, InputError
from gemmlab.text import grid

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
@common.target_options
@click.option("--command", metavar="WORDS", help="Measure with your TensileLite, as in 'Tensile --device 1'. No shell.")
@click.option("--folder", metavar="PATH", help="With --command: where its runs go (tensilelite-runs).")
@click.option("--timeout", type=float, metavar="S", help="With --command: end a run after this long (3600).")
@click.option("--device", metavar="NAME", help="With --command: the GPU's name, for the results.")
@common.release_option
@common.sizes_option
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
@common.overwrite_option
def tune(words: tuple[str, ...], **given: Any) -> None:
    """Tune sizes or a file, and print each winner beside the vendor's.

    SIZE is column-major MxNxK or MxNxKxBATCH. FILE is a Tensile tuning config, a workload, or any file that
    `gemmlab read` opens. With neither --budget nor --seconds, a search takes up to 10 s a size,
    or 128 candidates with --command.
    """
    from gemmlab.formats.assemble import stack
    from gemmlab.formats.own_csv import write_csv

    warnings.filterwarnings("ignore", "The search is partial")  # the summary says so
    _require_outputs(given)
    request = _request(given)
    target = _target(given)
    fields = common.given(dtype=given["dtype"], trans=given["trans"], epilogue=given["epilogue"])
    blocks, workload = _blocks(words, target, fields, given["sizes"])
    deadline = None if given["seconds"] is None else time.monotonic() + given["seconds"]
    tables, studies, complete = [], [], True
    for number, block in enumerate(blocks, 1):
        if block.title:
            say(f"\n{block.title}" if number > 1 else block.title)
        for refusal in block.refusals:
            note(f"Refused: {refusal}")
        until = None if deadline is None else _share_of_time(deadline, blocks[number - 1 :])
        complete &= not block.refusals
        try:
            if block.problems:
                studies.append(study := _study(block, request, _study_path(given["path"], number, len(blocks))))
                table, solved = _build(study, request.budget) if request.build_only else _run(study, request, until)
                tables.append(table)
                complete &= solved
        except GemmlabError as error:
            note(f"Error: {common.in_options(error)}")
            complete = False
    if given["csv"] and tables:
        write_csv(stack(tables), given["csv"], overwrite=given["overwrite"])
    if given["library"]:
        _save_library(studies, workload, given["library"], given["overwrite"])
    if not complete:
        raise click.exceptions.Exit(FELL_SHORT if tables else REFUSED)


def _share_of_time(deadline: float, waiting: "list[TuningBlock]") -> float:
    """When the first of the waiting blocks must end. They share what time is left by their numbers of problems."""
    now, problems = time.monotonic(), sum(len(block.problems) for block in waiting)
    return now + max(deadline - now, 0) * len(waiting[0].problems) / max(problems, 1)


def _require_outputs(given: dict[str, Any]) -> None:
    for name in ("csv", "library"):
        common.require_writable(given[name], given["overwrite"])
    common.refuse_library(given["path"])
    paths = [Path(given[name]).resolve() for name in ("path", "csv", "library") if given[name]]
    if len(set(paths)) < len(paths):
        raise InputError("--study, --csv and --library each need a file of their own.")


def _target(given: dict[str, Any]) -> "Target":
    options = common.given(**{name: given[name] for name in ("command", "folder", "timeout", "device", "release")})
    if options and "command" not in options:
        raise InputError(f"--{next(iter(options))} is for a run of TensileLite. Add --command.")
    if options and given["library"]:
        raise InputError("TensileLite's kernels make no library of ours. Keep --csv, and narrow the config with it.")
    return common.chosen_target(given["target"] or ("tensilelite" if options else None), given["threads"], **options)


def _request(given: dict[str, Any]) -> _Request:
    settings, backend = common.assignments(given["settings"]), given["backend"]
    if given["pool"]:
        settings, backend = settings | {"pool": _pool(given["pool"])}, backend or "exhaustive"
    if given["build_only"] and given["library"]:
        raise InputError("--build-only measures nothing, so it has no winners for --library.")
    if given["build_only"] and (given["path"] or given["seconds"]):
        raise InputError("--build-only measures nothing, so it takes no --study or --seconds. Limit it with --budget.")
    lists = common.assignments(given["forks"], lists=True)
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

    if common.is_study(path):
        return path
    return list(read_library(path)[0].winners().values()) if is_library(path) else common.read_table([path])


def _study_path(path: str | None, number: int, blocks: int) -> Path | None:
    """Several blocks get a file each: run-1.gemmlab, run-2.gemmlab."""
    if path is None:
        return None
    return Path(path) if blocks == 1 or not Path(path).name else Path(path).with_stem(f"{Path(path).stem}-{number}")


def _study(block: "TuningBlock", request: _Request, path: Path | None) -> "Study":
    from gemmlab.study.study import Study, study_of

    if path and any(problem.epilogue for problem in block.problems) and common.is_study(str(path)):
        bare = list(dict.fromkeys(replace(problem, epilogue=None) for problem in block.problems))
        if Study.open(path).problems == bare:
            note(f"{path} holds these sizes without their epilogues, and goes on so. Name a new study to fuse them.")
            block = replace(block, problems=bare)
    space = block.space
    if request.lists:
        space = (space or block.target.space(block.problems)).replace(request.lists)
        if grouped := [name for group in space.groups for entry in group for name in entry if name in request.lists]:
            raise InputError(f"{grouped[0]} is set by a group, which would override --fork. Change it in the group.")
    # The file's settings are for the file's backend.
    settings = (block.settings if request.backend in (None, block.backend) else {}) | request.settings
    backend = request.backend or block.backend
    return study_of(
        Study,
        replace(block, space=space),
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
        _print_winners(study, vendor=False)
        if path:
            note(f"All that was measured is in {path}. Run the same command to resume.")
        raise
    _print_winners(study, vendor=request.vendor)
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


def _blocks(
    words: tuple[str, ...], target: "Target", fields: dict[str, str], sizes: str | None
) -> "tuple[list[TuningBlock], Workload | None]":
    """The blocks, and the workload if the words name one. `fields` holds the type and transposes that were given."""
    from gemmlab.formats.definitions import read_workload
    from gemmlab.formats.tensile.config import is_config, read_config
    from gemmlab.study import config as configs

    if sizes and not is_config(words[0]):
        raise InputError("--sizes is the second file of a Tensile config. Give the config too.")
    if all(re.fullmatch(r"\d[^./]*", word) and not os.path.isfile(word) for word in words):
        problems = [common.problem_on(target, word, fields) for word in words]
        return [configs.TuningBlock("", problems, target=target)], None
    if len(words) > 1:
        raise InputError("Give either sizes, such as 512x384x1024, or one file.")
    of_tensile = is_config(path := words[0])
    epilogue = fields.pop("epilogue", None)
    for name in fields:
        if of_tensile or name != "dtype":
            raise InputError(f"{path} gives its own {name}, so it takes no --{name}.")
    if of_tensile:
        config, workload = read_config(path, sizes=sizes), None
        blocks, left_out = configs.blocks_of(config, target, epilogue), configs.left_out(config, target)
        if target.default_budget and config.document.get("Backend") is None:  # that budget would end a sweep early
            blocks = [replace(block, backend=None) for block in blocks]
    else:
        workload = read_workload(path, dtype=fields.get("dtype"))
        problems = list(workload.problems)
        blocks = [configs.accepted("", problems, target, epilogue)]
        left_out = {"epilogue features": configs.lost_features(problems, target)}
    if epilogue:
        left_out.pop("epilogue features", None)
    for kind, names in left_out.items():
        if names:
            note(f"Left out, as {target.name} does not implement these {kind}: {', '.join(names)}")
    return blocks, workload


def _print_winners(study: "Study", *, vendor: bool) -> None:
    """Where there is a vendor, both rates are those of one alternating run."""
    from gemmlab.gemm.table import problem_of, records_of
    from gemmlab.targets.timing import UNSTEADY

    timed = {problem_of(row): {row["solution"]: row} for row in records_of(study.best())}
    for row in records_of(study.versus_vendor()) if vendor else []:
        timed[problem_of(row)][row["solution"]] = row
    rows, marked = [], list[float]()
    for problem, solution in study.winners().items():
        ours = timed[problem].pop(solution)
        row = {"problem": str(problem), "µs": f"{ours['us']:,.2f}" if "us" in ours else "", "GFLOPS": _rate(ours)}
        for name, theirs in timed[problem].items():
            ratio = f"{theirs['us'] / ours['us']:.2f}" if ours.get("us") and theirs.get("us") else ""
            spread = max(ours.get("spread", 0), theirs.get("spread", 0))
            if ratio and (ours["disturbed"] or theirs["disturbed"] or spread > UNSTEADY):
                ratio = f"~{ratio}"
                marked.append(spread)
            row |= {name: _rate(theirs), f"× {name}": ratio}
        rows.append(row | {"winner": solution})
    say(str(study))
    if rows:
        say(grid(rows, left=("problem", "winner")))
    if marked:
        note(
            "Warning: do not trust a ratio marked ~: its timings were disturbed, and spread by up to "
            f"{max(marked):.0%}. Run again when other programs are idle, or with fewer --threads."
        )
    if missing := len(study.problems) - len(rows):
        say(f"No winner on {missing:,} of {len(study.problems):,} problems.")


def _rate(row: dict[str, Any]) -> str:
    return f"{row['gflops']:,.1f}" if row["status"] == "ok" else str(row["status"])
