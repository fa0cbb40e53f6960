"""A user's edit of a kernel's listing: its sections, the lines that it changed, and what happens when it is run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gemmlab.errors import KernelError, MachineError, UnsupportedError
from gemmlab.formats.assembly.listing import ReadListing
from gemmlab.inspection.diff import edits
from gemmlab.inspection.explanation import explain
from gemmlab.inspection.explanation.display import ratio
from gemmlab.inspection.explanation.recording import Progress
from gemmlab.inspection.explanation.results import Difference
from gemmlab.targets.base import Job
from gemmlab.targets.kernel import Kernel

CHECKING = 0.2  # of the progress bar
# How LLVM and GNU as, ptxas, and our AMD emulator name a line.
_PLACES = (
    r"\S*\.[sS]:(\d+):(?:\d+:)? (?:fatal )?[Ee]rror: (.*)",
    r"\bline (\d+); (?:error|fatal) *: (.*)",
    r"\bLine (\d+), `.*?`: (.*)",
)
_UNDEFINED = re.compile(r"undefined (?:symbol:?|reference to) [`']?([\w.$]+)", re.IGNORECASE)


class Verdict(NamedTuple):
    """What became of an edit. `status` is as in a row of results, and `errors` are by line, from 1."""

    status: str
    text: str
    errors: dict[int, str]
    change: Difference | None = None


def run_edit(unedited: Kernel, source: str, progress: Progress) -> Verdict:
    """Assemble and check it as the target does any candidate. If it is right, time it in turn with the unedited one."""
    target, problem, candidate = unedited.target, unedited.problem, unedited.candidate
    edited = target.kernel(problem, candidate, source=source)
    edited.require_launchable()
    progress(0, "checking the edit")
    try:
        target.require_device()
        (result,) = target.measure([Job(problem, candidate, source=source)])
    except MachineError:
        raise
    except UnsupportedError as error:
        return _only_assembled(edited, str(error))
    if result.status == "untimed":
        return Verdict("untimed", result.note, {})
    if result.status != "ok":
        return _fault(result.status, result.note, source)
    try:
        change = explain(
            unedited, edited, progress=lambda done, _: progress(CHECKING + done * (1 - CHECKING), "timing")
        )
    except MachineError:
        raise
    except KernelError as error:  # a race need not show at the first try
        return Verdict("failed", f"It passed one check, and then: {error}", {})
    return Verdict("ok", _against_unedited(change), {}, change)


def _only_assembled(edited: Kernel, obstacle: str) -> Verdict:
    try:
        done = "It assembles, and was not run." if edited.binary else "It was neither assembled nor run."
    except MachineError:
        raise
    except KernelError as error:
        return _fault("failed", str(error), edited.source)
    return Verdict("untimed", f"{done} {obstacle}", {})


def _fault(status: str, note: str, source: str) -> Verdict:
    errors = errors_in(note, source)
    if errors and (status == "wrong" or "does not assemble" in note):
        line, message = next(iter(errors.items()))
        opening = "The emulator stopped it." if status == "wrong" else "It does not assemble."
        return Verdict(status, f"{opening} Line {line}: {message}", errors)
    if status == "failed" and note.startswith("crashed"):
        return Verdict(status, f"It {note}. That was in a process of its own, so nothing else is lost.", errors)
    opening = {"wrong": "The result is wrong. ", "timeout": "It hangs, and was ended: "}.get(status, "")
    return Verdict(status, f"{opening}{note.rstrip('.')}.", errors)


def errors_in(note: str, source: str) -> dict[int, str]:
    """A linker names no line, so a symbol that it lacks is put on the first that uses it."""
    errors: dict[int, str] = {}
    for pattern in _PLACES:
        for line, message in re.findall(pattern, note):
            errors.setdefault(int(line), message.strip())
    lines = source.split("\n")
    for symbol in _UNDEFINED.findall(note):
        uses = (n for n, line in enumerate(lines, 1) if symbol in re.findall(r"[\w.$]+", line.partition("//")[0]))
        errors.setdefault(next(uses, 0), f"nothing is named {symbol}")
    return {line: message for line, message in errors.items() if 1 <= line <= len(lines)}


def _against_unedited(change: Difference) -> str:
    figure = f"{ratio(change.speedup, change.uncertainty)} as fast as the unedited kernel"
    if change.unsure:
        return f"The result is right. It seems {figure}, but that is unsure. {change.unsure}"
    return f"The result is right, and it is {change.verdict}: {figure}."


class EditedText(NamedTuple):
    listing: ReadListing
    changed: set[int]  # the numbers of the lines that are new, or that follow a removed one

    @classmethod
    def of(cls, kernel: Kernel) -> "EditedText":
        """Text does not say where a section ends, so the writer's sections are moved as their lines have moved."""
        old, new = kernel.listing.text().split("\n"), kernel.source.split("\n")
        moved, changed = list[int](), set[int]()
        for tag, first, last, start, stop in _edits_within(old, new):
            moved += [min(start + step, stop) + 1 for step in range(last - first)]
            if tag != "equal":
                changed.update(range(start + 1, max(stop, start + 1) + 1))
        moved.append(len(new) + 1)
        spans = [(section, moved[first - 1], moved[end - 1]) for section, first, end in kernel.listing.spans()]
        return cls(ReadListing(kernel.listing.name, kernel.source, spans), changed)


def _edits_within(old: list[str], new: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """The ends that the two share are set aside first, so that a long cut is not taken for many changes."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    yield "equal", 0, head, 0, head
    for tag, first, last, start, stop in edits(old[head : len(old) - tail], new[head : len(new) - tail]):
        yield tag, head + first, head + last, head + start, head + stop
    yield "equal", len(old) - tail, len(old), len(new) - tail, len(new)


def _shared(a: list[str], b: list[str]) -> int:
    """How many lines both begin with."""
    return next((number for number, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
