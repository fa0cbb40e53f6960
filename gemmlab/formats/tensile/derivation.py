"""Whether a value that a config asks for can have become the one that a solution has.

Tensile replaces -1 with a number of its choice, and overrules some explicit values. Names and YAML hold the outcome.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from gemmlab.formats.tensile.names import PARAMETERS, fork_parameters
from gemmlab.search.genes import freeze


class Fit(IntEnum):
    SAME = 0
    FORCED = 1  # Tensile certainly turns this request into the solution's value
    POSSIBLE = 2  # it may have, or the solution does not state the parameter
    DIFFERENT = 3


class Outcome(NamedTuple):
    """What a solution says of one parameter. Solutions with equal outcomes fit the same requests."""

    value: Hashable = None  # None where it says nothing
    other: Fit = Fit.DIFFERENT  # how a request for another value fits
    least: int | None = None  # the smallest other request for which that holds
    overruled: bool = False  # a request for this very value would have given another solution


class Instruction(NamedTuple):
    """What a solution shows of a nine-number MatrixInstruction. Each part is None where it is not stated."""

    shape: Any  # m, n, k and the blocks; a newer name omits k
    wave_tile: Any
    wave_group: Any
    macro_tile: Any


Fields = Mapping[str, Any]  # a solution's values, as Tensile derived them
Asked = Mapping[str, Sequence[Any]]  # all the values that a block has for each parameter

# Tensile's defaults for the parameters on which its overruling depends.
_DEFAULTS = {
    "StreamK": 0, "ScheduleIterAlg": 3, "StaggerU": 32, "NonTemporal": -1, "NumElementsPerBatchStore": 0,
    "PrefetchLocalRead": 1, "ClusterLocalRead": 1, "InnerUnroll": 1, "DirectToVgprA": 0, "DirectToVgprB": 0,
}  # fmt: skip
_SIGNED = ("WorkGroupMapping",)  # a negative number is a value like any other
# Each is switched off where the rest of the solution cannot use it.
_SWITCHED_OFF = (
    *("ActivationFuncCall", "DirectToLds", "DirectToVgprSparseMetadata", "ExpandPointerSwap", "OptNoLoadLoop"),
    *("PreloadKernArgs", "SuppressNoLoadLoop", "LdsBlockSizePerPadA", "LdsBlockSizePerPadB"),
)
_OF_STREAM_K = ("StreamKAtomic", "StreamKXCCMapping", "StreamKFixupTreeReduction", "DebugStreamK")
_OF_SCHEDULE_2 = ("InnerUnroll", "PrefetchLocalRead", "ExpandPointerSwap", "1LDSBuffer")
_OF_BATCHED_STORES = ("StorePriorityOpt", "StoreSyncOpt", "GroupLoadStore")


def fit(name: str, requested: Any, outcome: Outcome) -> Fit:
    requested, value = freeze(requested), outcome.value
    if value is None:
        return Fit.POSSIBLE
    if isinstance(value, Instruction):
        return _instruction_fit(requested, value)
    if requested == value:
        return Fit.DIFFERENT if outcome.overruled else Fit.SAME
    if name == "WorkGroup" and isinstance(requested, tuple) and isinstance(value, tuple):
        return outcome.other if requested[2:] == value[2:] else Fit.DIFFERENT
    if _is_automatic(name, requested) and not _is_automatic(name, value):
        return min(outcome.other, Fit.POSSIBLE)
    if outcome.least is not None and not (isinstance(requested, int) and requested >= outcome.least):
        return Fit.DIFFERENT
    return outcome.other


def _is_automatic(name: str, value: Any) -> bool:
    return isinstance(value, int) and value < 0 and name not in _SIGNED


def macro_tile(instruction: Sequence[int]) -> tuple[int, int]:
    """Of a nine-number MatrixInstruction."""
    m, n, _, blocks, along_m, tile_m, tile_n, waves_m, waves_n = instruction
    return m * along_m * tile_m * waves_m, n * (blocks // max(along_m, 1)) * tile_n * waves_n


def _instruction_fit(requested: Any, stated: Instruction) -> Fit:
    if not isinstance(requested, tuple) or not all(isinstance(number, int) for number in requested):
        return Fit.DIFFERENT
    if stated.shape not in (requested[:4], requested[:2] + requested[3:4]):
        return Fit.DIFFERENT
    if len(requested) != 9:
        return Fit.SAME
    # Tensile shares out the waves again where an instruction has several blocks.
    waves = requested[7:] if requested[3] == 1 else stated.wave_group
    wanted = (requested[5:7], waves, macro_tile(requested))
    agree = all(have in (None, want) for have, want in zip(stated[1:], wanted, strict=True))
    return Fit.SAME if agree else Fit.DIFFERENT


class Derived:
    """One solution's values, seen from a block that asked for `asked`."""

    def __init__(self, fields: Fields, asked: Asked) -> None:
        self.fields, self.asked = fields, asked

    def outcome(self, name: str) -> Outcome:
        if name == "MatrixInstruction":
            return Outcome(self.instruction())
        if (value := freeze(self.fields.get(name))) is None:  # Stream-K would have set GlobalSplitU to 0
            return Outcome(0) if name == "StreamK" and self.fields.get("GlobalSplitU") else Outcome()
        if (other := self.overruling(name, value)) is not Fit.DIFFERENT:
            return Outcome(value, other)
        if name in ("PrefetchLocalRead", "ClusterLocalRead") and value == 0:
            return self.short_loop(name)
        if name == "StoreRemapVectorWidth" and isinstance(value, int) and value > 1 and self.halves_remap(value):
            return Outcome(value, Fit.POSSIBLE, least=value)
        return Outcome(value)

    def instruction(self) -> Hashable:
        shape = freeze(self.fields.get("MatrixInstruction"))
        if block := self.fields.get("MIBlock"):
            shape = tuple(block[:4])
        if shape is None and "MacroTile0" in self.fields:  # a name that gives its tile also gives any instruction
            return ()
        if not isinstance(shape, tuple) or len(shape) not in (3, 4):
            return shape
        tile = (self.fields.get("MacroTile0"), self.fields.get("MacroTile1"))
        waves = [freeze(self.fields.get(name)) for name in ("MIWaveTile", "MIWaveGroup")]
        return Instruction(shape, waves[0], waves[1], None if None in tile else tile)

    def overruling(self, name: str, value: Any) -> Fit:
        """How other requests fit, by the rules that take no notice of what was asked."""
        if (name, value) in (("GlobalSplitU", 0), ("GlobalSplitUAlgorithm", "MultipleBuffer")):
            return self.where("StreamK", bool)
        if name in _OF_STREAM_K and value == 0:
            return self.where("StreamK", lambda mode: mode == 0)
        if name in ("StaggerUMapping", "StaggerUStride") and value == 0:
            return self.where("StaggerU", lambda count: count == 0)
        if name in _OF_SCHEDULE_2 and (value == 1 or name == "InnerUnroll"):
            return self.where("ScheduleIterAlg", lambda schedule: schedule == 2)
        if name in ("WorkGroup", "ThreadTile"):  # a matrix instruction sets all but LocalSplitU
            return Fit.FORCED if self.instruction() else Fit.DIFFERENT
        if name in ("TransposeLDS", "PrefetchLocalRead", "ClusterLocalRead") and value == 0:
            return Fit.FORCED if self.instruction() == () and "MIBlock" in self.fields else Fit.DIFFERENT
        if re.fullmatch("NonTemporal.+", name):
            return self.where("NonTemporal", lambda every: every == value)
        if name in _OF_BATCHED_STORES and value == 0 and -1 in self.requests("NumElementsPerBatchStore"):
            return max(self.where("NumElementsPerBatchStore", lambda count: count <= 0), Fit.POSSIBLE)
        if name == "ClusterLocalRead" and value == 1:
            return max(min(self.where(f"DirectToVgpr{side}", bool) for side in "AB"), Fit.POSSIBLE)
        forced_on = (name, value) in (("MIArchVgpr", 1), ("AssertSummationElementMultiple", 8))
        return Fit.POSSIBLE if forced_on or (name in _SWITCHED_OFF and value == 0) else Fit.DIFFERENT

    def short_loop(self, name: str) -> Outcome:
        """Clustered reads cannot run a whole pass of the loop ahead, so Tensile then sets both parameters to 0."""
        partner = "ClusterLocalRead" if name == "PrefetchLocalRead" else "PrefetchLocalRead"
        if self.fields.get(partner) or not any(self.requests(partner)):
            return Outcome(0)
        overruled = partner in self.fields and 0 not in self.requests(partner)
        steps = self.loop_steps()
        if name == "ClusterLocalRead":
            return Outcome(0, Fit.POSSIBLE, overruled=overruled)
        return Outcome(0, Fit.FORCED if steps else Fit.POSSIBLE, steps, overruled)

    def loop_steps(self) -> int | None:
        if isinstance(steps := self.fields.get("LoopIters"), int):
            return steps
        stated = self.instruction()
        depths = {
            request[2]
            for request in map(freeze, self.requests("MatrixInstruction"))
            if isinstance(stated, Instruction) and _instruction_fit(request, stated) is Fit.SAME
            if isinstance(request, tuple)
        }
        group, unrolls = self.fields.get("WorkGroup"), self.values("InnerUnroll")
        match self.fields.get("DepthU"), list(depths), group, unrolls:
            case int(depth), [int(k)], [_, _, int(splits)], [int(unroll)] if min(k, splits, unroll) > 0:
                return depth // (k * splits * unroll)
        return None

    def halves_remap(self, width: int) -> bool:
        """A store holds 16 bytes, and a wider request is halved until it fits: to 4 for most types, 2 for doubles."""
        return width == 4 or (width == 2 and 4 not in self.requests("StoreRemapVectorWidth"))

    def requests(self, name: str) -> Sequence[Any]:
        return self.asked.get(name) or ([_DEFAULTS[name]] if name in _DEFAULTS else [])

    def values(self, name: str) -> list[Any]:
        """The solution's own value or, where it states none, all that it may have."""
        return [self.fields[name]] if name in self.fields else list(self.requests(name))

    def where(self, name: str, test: Callable[[int], bool]) -> Fit:
        verdicts = {isinstance(value, int) and test(value) for value in self.values(name)}
        return Fit.DIFFERENT if True not in verdicts else Fit.POSSIBLE if False in verdicts else Fit.FORCED


def named_fields(solution: str, asked: Asked) -> dict[str, Any]:
    """The values in a solution's name, under the config's own names.

    An abbreviation may stand for several parameters. A name has either all of them, or those that differ in the run.
    """
    found: dict[str, list[Any]] = {}
    fields = fork_parameters(solution)
    for name in [name for name in fields if name not in ("MacroTile0", "MacroTile1", "MatrixInstruction", "DepthU")]:
        if len(_meanings(short := _capitals(name), asked)) != 1 or name not in PARAMETERS:
            found.setdefault(short, []).append(fields.pop(name))
    for short, values in found.items():
        meanings = _meanings(short, asked)
        varied = [name for name in meanings if len(asked.get(name, ())) > 1]
        for names in (meanings, varied):
            if len(names) == len(values):
                fields |= dict(zip(names, values, strict=True))
                break
    tokens = set(solution.upper().split("_"))
    for name, listed in asked.items():  # a word is abbreviated to its capitals too
        words = [word for word in listed if isinstance(word, str) and _capitals(name + word) in tokens]
        if name not in fields and len(words) == 1:
            fields[name] = words[0]
    return fields


def _capitals(name: str) -> str:
    return "".join(filter(str.isupper, name))


_KNOWN = {short: {name for name in PARAMETERS if _capitals(name) == short} for short in map(_capitals, PARAMETERS)}


def _meanings(short: str, asked: Asked) -> list[str]:
    return sorted(
        {*_KNOWN.get(short, ()), *(name for name in asked if name not in PARAMETERS and _capitals(name) == short)}
    )
