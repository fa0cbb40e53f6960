"""Winners that sit at the edge of a list, and the values beyond it that are worth trying."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmlab.analysis.scores import Flags, Scores
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.derivation import macro_tile
from gemmlab.formats.tensile.names import PARAMETERS
from gemmlab.gemm.operands import operand_bytes
from gemmlab.search.genes import Candidate, freeze


class Edge(NamedTuple):
    parameter: str
    edge: str  # which end of the list
    value: Any
    sizes: int  # whose winner has the value
    gain: float  # the most that it is faster than any other value, on one of those sizes
    try_next: list[Any]


_POWERS = tuple(2**power for power in range(12))
_WIDEST_LOAD = 16  # bytes
# Tensile's parameters whose values have an order, with the values that it takes. The others choose among methods.
_LADDERS: dict[str, Sequence[int]] = {
    "DepthU": _POWERS[1:11],
    "GlobalSplitU": _POWERS[:11],
    "InnerUnroll": _POWERS[:7],
    "PrefetchGlobalRead": range(3),
    "PrefetchLocalRead": range(129),
    "WorkGroupMapping": _POWERS[:11],
    "WorkGroupMappingXCC": _POWERS[:6],
    "StaggerU": (0, *_POWERS[1:7]),
    "StaggerUStride": _POWERS[4:],
    "NumElementsPerBatchStore": _POWERS[:8],
    "(Global|Local)ReadVectorWidth[AB]?": _POWERS[:5],
    "(Store)?VectorWidth[AB]?": _POWERS[:4],
    "StoreRemapVectorWidth": (0, *_POWERS[:4]),
    "LdsPad[AB]": (0, *_POWERS[:7]),
    "LdsBlockSizePerPad[AB]?": (0, *_POWERS[6:]),
}
_SUGGESTED = 2  # values beyond an edge


def edges_of(search: Search, scores: Scores, candidates: Sequence[Candidate], eligible: Flags) -> list[Edge]:
    """`candidates` has one for each entry of the scores. The largest gains come first."""
    winners = scores.leaders(eligible)
    winners = winners[winners >= 0]
    found = []
    for name, values in search.space.genes.values.items():
        numbered: dict[Any, int] = {}
        column = np.array([numbered.setdefault(each.get(name), len(numbered)) for each in candidates])
        for edge, value, beyond in _ends(search, name, values):
            own = column == numbered.get(freeze(value), -1)
            if beyond and len(won := winners[own[winners]]):
                rivals = scores.leaders(eligible & ~own)[scores.problem[won]]
                gains = scores.speed[won[rivals >= 0]] / scores.speed[rivals[rivals >= 0]] - 1
                found.append(Edge(name, edge, value, len(won), float(gains.max()) if len(gains) else np.nan, beyond))
    return sorted(found, key=lambda edge: -np.nan_to_num(edge.gain))


def _ends(search: Search, name: str, values: list[Any]) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each end of a list that has an order, with its value and the values beyond it."""
    if name == "MatrixInstruction":
        yield from _tile_ends([value for value in values if _is_nine_numbers(value)])
        return
    numbers = sorted(value for value in values if type(value) is int and value >= 0)  # -1 leaves it to Tensile
    if len(numbers) > 1 and (ladder := _ladder(search, name, numbers)):
        yield "highest", numbers[-1], _beyond(numbers, ladder)
        yield "lowest", numbers[0], [value for value in reversed(ladder) if value < numbers[0]][:_SUGGESTED]


def _ladder(search: Search, name: str, numbers: list[int]) -> Sequence[int]:
    ladder = next((ladder for pattern, ladder in _LADDERS.items() if re.fullmatch(pattern, name)), None)
    if ladder is None:
        if name in PARAMETERS or numbers[0] == 0:
            return ()
        halves = [numbers[0] // divisor for divisor in (4, 2) if numbers[0] % divisor == 0]
        return [*halves, 2 * numbers[-1], 4 * numbers[-1]]
    if name == "DepthU":  # one pass of the loop is at least one instruction deep
        instructions = search.space.genes.values.get("MatrixInstruction", [])
        depth = min((each[2] for each in instructions if _is_nine_numbers(each)), default=1)
        return [value for value in ladder if value >= depth]
    if "ReadVectorWidth" in name:
        size = operand_bytes(search.kind.dtype)[name.endswith("B")]
        return [value for value in ladder if not value * size > _WIDEST_LOAD]
    return ladder


def _beyond(numbers: list[int], ladder: Sequence[int]) -> list[int]:
    """Where every whole number is allowed, the list goes on by its own last step."""
    if isinstance(ladder, range):
        step = numbers[-1] - numbers[-2]
        return list(range(numbers[-1] + step, ladder.stop, step)[:_SUGGESTED])
    return [value for value in ladder if value > numbers[-1]][:_SUGGESTED]


def _is_nine_numbers(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 9 and all(type(each) is int and each > 0 for each in value)


def _tile_ends(instructions: list[list[int]]) -> Iterator[tuple[str, Any, list[Any]]]:
    """The longest and shortest macro tiles along M and N. The next one has an instruction more or less in each wave."""
    for axis, letter in enumerate("MN"):
        extents = [macro_tile(instruction)[axis] for instruction in instructions]
        if len(set(extents)) < 2:
            continue
        for word, end, step in ("longest", max(extents), 1), ("shortest", min(extents), -1):
            for instruction, extent in zip(instructions, extents, strict=True):
                following = instruction.copy()
                following[5 + axis] += step
                if extent == end and following[5 + axis] > 0:
                    yield f"{word} tile along {letter}", instruction, [following]
