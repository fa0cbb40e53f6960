"""`gemmlab export`: a library or a study's winners, as files that need no Python."""

import warnings
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import note, say
from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem
from gemmlab.text import counted, grid

if TYPE_CHECKING:
    import pandas as pd

    from gemmlab.library import Library

_LOSSES_SHOWN = 10


@click.command()
@click.argument("source", metavar="LIBRARY_OR_STUDY")
@click.argument("folder")
@click.option("--kernels", type=click.IntRange(1), metavar="K", help="Cut the library to K candidates first.")
@click.option("--calls", metavar="FILE", help="With --kernels: a workload or log that says how often each size runs.")
@click.option("--prefix", metavar="NAME", help="CPU: what the C functions' and files' names start with (gemmlab).")
@click.option("--also", multiple=True, metavar="SIZE[:TYPE][:XY][:EPILOGUE]", help="Give an untuned size a kernel.")
@click.option("--any-n/--no-any-n", default=True, help="CPU: add kernels that serve each size at every other n.")
@click.option("--target", metavar="NAME", help="Write for this target, not the one that it was tuned on.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="CPU: write for this many threads.")
@click.option("--system", metavar="NAME", help="CPU: write for linux, macos or windows; by default, this machine's.")
@common.release_option
@click.option("--device", metavar="NAME", help="For a study of several devices: whose winners.")
@click.option("--trust-edits", is_flag=True, help="Use the edited listings in the file. They are code.")
@common.overwrite_option
def export(source: str, folder: str, **given: Any) -> None:
    """Write a library's kernels as files that need no Python.

    For a CPU: assembly, a C header, a dispatcher, a Makefile and a shared library. For a GPU: each kernel with its
    launch description, and for AMD also a Tensile config. It needs no device.
    """
    from gemmlab.formats.definitions import read_workload

    if given["calls"] and not given["kernels"]:
        raise InputError("--calls weighs the sizes for a cut. Add --kernels K.")
    library = _library(source, given)
    also = [_problem(word, library) for word in given["also"]]
    if given["kernels"]:
        library = library.cut(given["kernels"], calls=given["calls"] and read_workload(given["calls"]))
    paths = library.export(
        folder,
        prefix=given["prefix"],
        also=also,
        any_n=given["any_n"],
        release=given["release"],
        overwrite=given["overwrite"],
    )
    if library.losses is not None:
        _print_losses(library.losses)
    say(f"Wrote {len(paths)} files for {library.target.name} into {folder}. export.json lists the kernels.")
    if advice := library.target.export_advice(paths):
        say(advice)


def _library(source: str, given: dict[str, Any]) -> "Library":
    """On the target that it was tuned on, even if that does not run here."""
    from gemmlab.library import Library, file, resolution
    from gemmlab.study import Study

    if common.is_study(source):
        with warnings.catch_warnings():  # nothing is run here, and the edits are withheld again below
            warnings.filterwarnings("ignore", "This library was tuned on another device")
            found = Study.open(source, trust_edits=True).library(device=given["device"])
        data, recorded = resolution.with_untrusted_edits(found.data, found.target), found.target
    elif given["device"]:
        raise InputError("--device picks among a study's devices, and a library has one winner for each size.")
    else:
        data, recorded = file.read_library(source)
    target = recorded
    if (changes := common.given(threads=given["threads"], system=given["system"])) or given["target"]:
        target = resolution.changed_target(recorded, given["target"], changes)
    if target.device != recorded.device:
        note("Warning: the winners were tuned for another target. They are right on this one, but may be slow.")
    data = resolution.with_trusted_edits(data, target) if given["trust_edits"] else data
    for caution in resolution.substitutions(data, target):
        note(f"Warning: {caution}")
    return Library(target, data)


def _problem(word: str, library: "Library") -> Problem:
    """Unless the word gives a type, it is the first tuned size's."""
    size, *rest = word.split(":")
    problem = Problem.parse(size, dtype=next((tuned.dtype for tuned in library.winners), "f32"))
    return reduce(Problem.with_word, rest, problem)


def _print_losses(losses: "pd.DataFrame") -> None:
    from gemmlab.gemm.table import problem_of, records_of

    def percent(regret: float | None) -> str:
        return "not timed" if regret is None or regret != regret else f"{regret:.1%}"

    weighted = ", weighted by time" if losses.attrs["weighted"] else ""
    kept = counted(losses["solution"].nunique(), "candidate")
    say(f"Cut to {kept}. Mean loss of speed{weighted}: {percent(losses.attrs['regret'])}")
    worst = losses[losses["regret"] != 0].sort_values("regret", ascending=False).head(_LOSSES_SHOWN)
    if rows := [{"problem": str(problem_of(row)), "loss": percent(row.get("regret"))} for row in records_of(worst)]:
        say(grid(rows, left=["problem"]))
