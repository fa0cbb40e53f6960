"""The loops of a listing: a label, and a later branch back to it that the label leads to."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gemmlab.kernels.listing import Line

_ALWAYS = re.compile(r"(?:notrack )?jmpq?|s_branch|s_setpc_b64|bra(?:\.\w+)?|br?|(?:repz? )?retq?|exit|s_endpgm", re.I)
_SOMETIMES = re.compile(r"j[a-z]+|loop\w*|s_cbranch\w+|[ct]bn?z|b\.\w+|b(?:eq|ne|[lgh][etsio]|[cv][cs]|mi|pl)", re.I)
_NAME = re.compile(r"[\w.$?@]+")
LONG_BRANCH = 8  # lines, at most, from the one that names an AMD long branch's label to its s_setpc_b64


class _Branch(NamedTuple):
    at: int
    target: int | None  # None where it leaves, or goes where the text does not say
    always: bool


def loops_of(lines: Sequence[Line]) -> list[range]:
    """Each from its label to its last branch back, in order. Of two that overlap, the first takes in the second."""
    branches = _branches(lines)
    backward = defaultdict[int, list[int]](list)
    for number, branch in enumerate(branches):
        if branch.target is not None and branch.target < branch.at:
            backward[branch.target].append(number)
    places, ends = [branch.at for branch in branches], {}
    for label, closers in sorted(backward.items()):
        reached = _reached(branches, places, label, closers[-1])
        if closing := [number for number in closers if number in reached]:
            ends[label] = places[closing[-1]] + 1
    around: list[int] = []
    for label in ends:
        around = [outer for outer in around if label < ends[outer]]
        for outer in around:
            ends[outer] = max(ends[outer], ends[label])
        around.append(label)
    return [range(label, end) for label, end in ends.items()]


def _reached(branches: list[_Branch], places: list[int], label: int, last: int) -> set[int]:
    """The branches that a label leads to, up to the `last` one and never above the label.

    Compilers put rare cases at a function's end, from where they jump back up. Those are no loops.
    """
    reached, waiting = set(), [bisect_left(places, label)]
    while waiting:
        if (number := waiting.pop()) > last or number in reached:
            continue
        reached.add(number)
        _, target, always = branches[number]
        if target is not None and target > label:
            waiting.append(bisect_left(places, target))
        if not always:
            waiting.append(number + 1)
    return reached


def _branches(lines: Sequence[Line]) -> list[_Branch]:
    labels = defaultdict[str, list[int]](list)
    for at, line in enumerate(lines):
        if line.kind == "label":
            labels[line.op].append(at)
    is_branch, branches = cache(lambda op: _ALWAYS.fullmatch(op) or _SOMETIMES.fullmatch(op)), []
    for at, line in enumerate(lines):
        if line.kind == "instruction" and is_branch(line.op):
            targets = (_place(name, at, labels) for name in _names(lines, at))
            target = next((target for target in targets if target is not None), None)
            branches.append(_Branch(at, target, bool(_ALWAYS.fullmatch(line.op)) and not line.guard))
    return branches


def _names(lines: Sequence[Line], at: int) -> list[str]:
    """Those that may be a branch's label. AMD's long branch adds the label to the program counter, and sets that."""
    if lines[at].op != "s_setpc_b64":
        return _NAME.findall(" ".join(lines[at].operands[-1:]))
    before = lines[max(at - LONG_BRANCH, 0) : at]
    counter = [n for n, line in enumerate(before) if line.op == "s_getpc_b64" and line.operands == lines[at].operands]
    return _NAME.findall(" ".join(" ".join(line.operands) for line in before[counter[-1] :])) if counter else []


def _place(name: str, at: int, labels: dict[str, list[int]]) -> int | None:
    """1b is the last label 1, and 1f the next. Of other labels that repeat, as PTX allows, the nearest is meant."""
    if name[:-1].isdigit() and name[-1] in "bf":
        places = labels.get(name[:-1], [])
        number = bisect_left(places, at) - (name[-1] == "b")
        return places[number] if 0 <= number < len(places) else None
    if name.isdigit():
        return None
    places = labels.get(name, [])
    number = bisect_left(places, at)
    return min(places[max(number - 1, 0) : number + 1], key=lambda place: abs(place - at), default=None)
