"""`gemmlab emit`: a kernel's assembly."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from gemmlab.cli import common
from gemmlab.cli.common import note
from gemmlab.errors import InputError, StudyError
from gemmlab.files import write_folder, write_text
from gemmlab.gemm.epilogue import BARE
from gemmlab.gemm.problem import Problem

if TYPE_CHECKING:
    from gemmlab.study import Study
    from gemmlab.targets.base import Target

# The arguments of `chosen_kernel`
kernel_options = common.together(
    click.argument("words", nargs=-1, metavar="[SIZE] [NAME=VALUE]..."),
    common.target_options,
    click.option("--study", "path", metavar="FILE", help="Start from this study's winner, on its target."),
    click.option("--solution", metavar="NAME", help="With --study: start from this solution, not the winner."),
)


@click.command()
@kernel_options
@click.option("--output", "-o", metavar="FILE", help="Write to a file.")
@click.option("--out", "folder", metavar="DIR", help="GPUs: write the source, the binary and launch.json here.")
@common.overwrite_option
def emit(output: str | None, folder: str | None, overwrite: bool, **choice: Any) -> None:
    """Print a kernel's assembly. It needs no device.

    SIZE is column-major MxNxK or MxNxKxBATCH (default 512x512x512). Each NAME=VALUE sets a fork parameter, and
    the others are the target's first guess: gemmlab emit 512x512x512 StreamK=3 DepthU=128
    """
    if output is not None and folder is not None:
        raise InputError("--output is a file for the source, and --out a folder for all of a kernel. Give one.")
    kernel = chosen_kernel(**choice)
    text = kernel.source.rstrip("\n") + "\n"
    if folder is not None:
        _write_folder(folder, kernel, overwrite)
    elif output is None:
        click.echo(text, nl=False)
    else:
        write_text(output, text, overwrite=overwrite)


def chosen_kernel(
    words: Sequence[str],
    target: str | None,
    threads: int | None,
    dtype: str | None,
    trans: str | None,
    epilogue: str | None,
    path: str | None,
    solution: str | None,
) -> Any:
    """The kernel that a size, some assignments and the options name."""
    sizes = [word for word in words if "=" not in word]
    changes = common.assignments([word for word in words if "=" in word])
    size, fields = sizes[0] if sizes else "512x512x512", common.given(dtype=dtype, trans=trans, epilogue=epilogue)
    asked = Problem.parse(size, **fields).with_word(epilogue or BARE)
    if len(sizes) > 1:
        raise InputError(f"A kernel is for one size, and {len(sizes)} are given. Give one.")
    if path is None:
        if solution is not None:
            raise InputError("--solution names a row of a study. Add --study FILE.")
        writer = common.chosen_target(target, threads)
        return _first_guess(writer, common.problem_on(writer, size, fields), changes)
    from gemmlab.study import Study

    common.refuse_library(path)
    study = Study.open(path, common.chosen_target(target, threads) if target or threads else None)
    named = [*fields, "m", "n", "k", "batch"] if sizes else list(fields)
    wanted = {name: getattr(asked, name) for name in named}
    return _from_study(study, _only_problem(study, wanted), solution, changes)


def _write_folder(folder: str, kernel: Any, overwrite: bool) -> None:
    note(f"Wrote {', '.join(map(str, write_folder(folder, kernel.files(), overwrite=overwrite)))}")
    if kernel.schedule.forever:
        note("This kernel loops forever: a launch hangs the GPU.")


def _first_guess(target: "Target", problem: Problem, changes: dict[str, Any]) -> Any:
    """Of the target's starts, and then of its space, the first that stays valid with the changes."""
    from gemmlab.study.backend import check_names

    check_names(list(changes), target)
    starts = target.starts(problem)
    guesses = (guess | changes for guess in chain(starts, target.space([problem]).sample(50)))
    first = next(guesses, changes)
    valid = (guess for guess in chain([first], guesses) if not target.rejections(problem, guess))
    return target.kernel(problem, next(valid, first))  # the target explains a rejection


def _only_problem(study: "Study", wanted: dict[str, Any]) -> Problem:
    matches = [problem for problem in study.problems if all(getattr(problem, name) == wanted[name] for name in wanted)]
    if len(matches) != 1:
        fault = (
            "several problems like that" if matches and wanted else "several problems" if matches else "no such size"
        )
        raise InputError(f"{study.path} has {fault}. Name one of: {', '.join(map(str, study.problems[:20]))}.")
    return matches[0]


def _from_study(study: "Study", problem: Problem, solution: str | None, changes: dict[str, Any]) -> Any:
    solution = solution or study.winners().get(problem)
    if solution is None:
        raise StudyError(f"{study.path} has no winner on {problem} yet. Tune it first, or give --solution.")
    if (custom := study.source(solution)) and changes:
        raise InputError(f"{solution} is an edited listing, so its parameters cannot be changed.")
    return study.target.kernel(problem, study.candidate(solution) | changes, source=custom or None)
