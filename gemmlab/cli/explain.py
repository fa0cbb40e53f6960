"""`gemmlab explain`: what limits a kernel, or why one is faster than another."""

from io import BytesIO
from typing import Any

import click

from gemmlab.cli import common
from gemmlab.cli.emit import chosen_kernel, kernel_options
from gemmlab.errors import InputError
from gemmlab.files import path_of, write_folder

FIGURES = ("png", "svg", "pdf")


@click.command()
@kernel_options
@click.option("--to", "changes", multiple=True, metavar="NAME=VALUE", help="Compare with the kernel so changed.")
@click.option("--to-best", is_flag=True, help="Compare with the study's winner, or the target's first guess.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), metavar="S", help="Time for measuring (2.5).")
@click.option("--figure", metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
@common.overwrite_option
def explain(
    changes: tuple[str, ...], to_best: bool, seconds: float | None, figure: str | None, overwrite: bool, **choice: Any
) -> None:
    """Say what limits a kernel and what to try next, or what each parameter changes on the way to another.

    SIZE is column-major MxNxK or MxNxKxBATCH (default 512x512x512). Each NAME=VALUE sets a fork parameter, and
    the others are the target's first guess: gemmlab explain 512x512x512 ThreadTile0=1 ThreadTile1=1

    The exit status is 1 if the machine was too busy to tell.
    """
    from gemmlab.inspection import explanation

    if figure is not None and path_of(figure).suffix.lower().lstrip(".") not in FIGURES:
        raise InputError(f"--figure draws .png, .svg or .pdf, and {figure} is none of those.")
    common.require_writable(figure, overwrite)
    later = common.assignments(changes)
    kernels = [chosen_kernel(**choice)]
    click.get_current_context().call_on_close(kernels[0].target.close)
    if to_best or later:
        best: dict[str, Any] = {"words": [word for word in choice["words"] if "=" not in word], "solution": None}
        goal = chosen_kernel(**choice | best) if to_best else kernels[0]
        kernels.append(goal.target.kernel(goal.problem, goal.candidate | later) if later else goal)
    result = explanation.explain(*kernels, **common.given(seconds=seconds))
    common.say(str(result))
    if figure is not None:
        _draw(result, figure)
    if result.unsure:
        click.get_current_context().exit(common.FELL_SHORT)


def _draw(result: Any, name: str) -> None:
    path, image = path_of(name), BytesIO()
    result.figure().savefig(image, format=path.suffix.lower().lstrip("."), dpi=150)
    write_folder(path.parent, {path.name: image.getvalue()}, overwrite=True)
    common.note(f"Wrote {path}")
