"""Lesson 6, reading the persistent loop: a small CDNA kernel, copies that lack a wait, and the checker of a repair."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.passes import LARGEST
from gemmlab.targets.cdna.harness import fault
from gemmlab.targets.registry import target

# Four ragged tiles of seven iterations, on three workgroups of two waves. Each re-enters the loop; two tiles are cut.
PROBLEM = Problem(50, 30, 200, dtype="f16", trans="TN")
CANDIDATE = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 2, 1], "DepthU": 32, "StreamK": 1, "StreamKGrid": 3}
CANDIDATE |= {"GlobalReadVectorWidthA": 4, "GlobalReadVectorWidthB": 4}
# Each specimen lacks one wait: the first after this text that stands just before this instruction.
SPECIMENS = {
    "example": ("---- Prefetch", "ds_write"),
    "loop": ("LoopBeginL:", "v_mfma"),
    "fix-up": ("---- Fix-up", "s_barrier"),
}
LAUNCHES = ((1.0, 0.0), (0.5, -2.0), (1.0, 0.0))  # alpha and beta; each has its own data and order of waves
_COUNT = re.compile(r"(vmcnt|lgkmcnt)\((\d+)\)")


def _kernel(source: str | None = None) -> Any:
    gpu: Any = target("gfx942")
    return gpu.kernel(PROBLEM, CANDIDATE, source=source)


@cache
def specimen(name: str) -> str:
    """The kernel's listing, less one wait."""
    if name not in SPECIMENS:
        raise InputError(f"There is no specimen {name!r}. Choose from {', '.join(SPECIMENS)}.")
    source, (place, follower) = _kernel().source, SPECIMENS[name]
    lines = source.splitlines()
    waits = (at for at in range(line_of(source, place), len(lines)) if _code(lines[at]).startswith("s_waitcnt"))
    del lines[next(at for at in waits if _code(lines[at + 1]).startswith(follower))]
    return "\n".join(lines) + "\n"


def emulate(source: str) -> str | None:
    """The first report or wrong result, over a few emulated launches on random data. None if all is well."""
    for seed, (alpha, beta) in enumerate(LAUNCHES):
        kernel = _kernel(source)
        kernel.seed = seed
        if report := fault(kernel, alpha=alpha, beta=beta, seed=seed):
            return report
    return None


def show(source: str, first: str, last: str) -> None:
    """Print numbered lines, from the first that holds one text to the next that holds the other."""
    lines = [" ".join(line.split()) for line in source.splitlines()]
    start = next((at for at, line in enumerate(lines) if first in line), None)
    if start is None:
        raise InputError(f"No line holds {first!r}.")
    stop = next((at for at in range(start, len(lines)) if last in lines[at]), len(lines) - 1)
    for at in range(start, stop + 1):
        if line := lines[at]:
            indent = "" if line.endswith(":") or line.startswith("//") else "  "
            print(f"{at + 1:>4}  {indent}{line}")


def insert(source: str, line: int, instruction: str) -> str:
    """The listing with an instruction put before this line. Lines are numbered from 1."""
    lines = source.splitlines()
    if line not in range(1, len(lines) + 1):
        raise InputError(f"The listing has lines 1 to {len(lines)}, and no line {line!r}.")
    return "\n".join([*lines[: line - 1], f"    {instruction}", *lines[line - 1 :]]) + "\n"


def line_of(source: str, text: str, *, after: str = "") -> int:
    """The number of the first line that holds `text`, beyond the first that holds `after`."""
    if (start := source.find(after)) < 0 or (at := source.find(text, start)) < 0:
        raise InputError(f"No line holds {text!r} after {after!r}." if after else f"No line holds {text!r}.")
    return source.count("\n", 0, at) + 1


@checker
def check_mend(mend: Callable[..., Any], name: str) -> str:
    broken = specimen(name)
    mended = attempt(mend, broken, case="the broken listing")
    if not isinstance(mended, str):
        raise Counterexample(f"You gave a {type(mended).__name__}. Return the whole listing, as text.")
    if report := emulate(mended):
        raise Counterexample(f"The emulator ran your listing at {PROBLEM}, and reports:\n{report}")
    lines = mended.splitlines()
    at = _only_addition(broken.splitlines(), lines)
    for how, source in _weaker(lines, at):
        if not emulate("\n".join(source)):
            verdict = f"Your listing is correct, but `{_code(lines[at])}` makes the wave wait longer than it must"
            raise Counterexample(f"{verdict}: the emulator also accepts it {how}.")
    return f"Correct in {len(LAUNCHES)} emulated runs at {PROBLEM}. The wait cannot be later, or have a larger count."


def _code(line: str) -> str:
    return " ".join(re.split("//|;", line)[0].split())


def _only_addition(broken: list[str], mended: list[str]) -> int:
    """The index of the one line that was added, which is a wait."""
    places = [at for at, line in enumerate(mended) if _code(line)]
    old, new = [code for code in map(_code, broken) if code], [_code(mended[at]) for at in places]
    edits = [edit for edit in SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if edit[0] != "equal"]
    if lost := [line for _, start, stop, _, _ in edits for line in old[start:stop]]:
        raise Counterexample(f"Your listing runs, but you changed or removed `{lost[0]}`. Only add the missing wait.")
    added = [at for _, _, _, start, stop in edits for at in range(start, stop)]
    if len(added) != 1 or not new[added[0]].startswith("s_waitcnt"):
        first = ", ".join(f"`{new[at]}`" for at in added[:3]) + (", …" if len(added) > 3 else "")
        raise Counterexample(f"Your listing runs, but it adds {len(added)} lines ({first}). One s_waitcnt is enough.")
    return places[added[0]]


def _weaker(lines: list[str], at: int) -> Iterator[tuple[str, list[str]]]:
    """The listing with its new wait loosened by one on each counter in turn, and then moved one instruction on."""
    wait, before, after = _code(lines[at]), lines[:at], lines[at + 1 :]
    if not (counts := {name: int(count) for name, count in _COUNT.findall(wait)}):
        raise Counterexample(f"`{wait}` sets every counter at once. Name the one that you need, as in `vmcnt(1)`.")
    for counter, count in counts.items():
        if count < LARGEST[counter]:
            looser = " ".join(f"{name}({value})" for name, value in (counts | {counter: count + 1}).items())
            yield f"as `s_waitcnt {looser}`", [*before, f"s_waitcnt {looser}", *after]
    passed = next(index for index, line in enumerate(after) if _code(line)) + 1
    yield f"later, after `{_code(after[passed - 1])}`", [*before, *after[:passed], wait, *after[passed:]]
