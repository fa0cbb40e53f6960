"""A config's ProblemSizes, Exact and Range, in both directions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.formats.tensile.names import ProblemType
from gemmlab.gemm.problem import Problem

MAX_SIZES = 1_000_000  # in one file
_EXACT_KEYS = ("sizes", "stridesA", "stridesB", "stridesC", "stridesD", "count")


@dataclass(frozen=True)
class Sizes:
    """A product of dimensions. Each is a list of values, or the number of the dimension that it copies."""

    dimensions: tuple[Sequence[int] | int, ...]

    def count(self) -> int:
        return math.prod(len(values) for values in self.dimensions if not isinstance(values, int))

    def __iter__(self) -> Iterator[list[int]]:
        """M varies fastest."""
        lists = [[0] if isinstance(values, int) else values for values in reversed(self.dimensions)]
        for backwards in itertools.product(*lists):
            size = list(reversed(backwards))
            for at, source in enumerate(self.dimensions):
                if isinstance(source, int):
                    size[at] = size[source]
            yield size


def _exact(entry: Any, kind: ProblemType) -> Sizes:
    size = _from_mapping(entry, kind) if isinstance(entry, dict) else entry
    count = len(kind.roles)
    if not _whole_numbers(size) or len(size) not in (count, count + 4) or min(size[:count], default=0) < 0:
        form = {"mnbk": "[M, N, batch, K]", "mnk": "[M, N, K] unless the problem type has Batched: True"}
        raise InputError(
            f"Exact takes {count} whole numbers, {form.get(kind.roles, 'one per index')}, "
            f"and then optionally ldd, ldc, lda and ldb; got {str(entry)[:80]}."
        )
    return Sizes(tuple([value] for value in size))


def _ranged(entry: Any, kind: ProblemType) -> Sizes:
    count = len(kind.roles)
    if not isinstance(entry, list) or not 1 <= len(entry) <= count + 4:
        raise InputError(
            f"Range takes a descriptor for each of {count} dimensions, such as [[64, 64, 256], 0, [1], 0]."
        )
    dimensions: list[Sequence[int] | int] = []
    for at, descriptor in enumerate(entry + [0] * (count - len(entry))):
        if not isinstance(descriptor, int):
            dimensions.append(_range_values(descriptor, signed=at >= count))
        elif 0 <= descriptor < at or (at < descriptor < len(entry) and isinstance(entry[descriptor], list)):
            dimensions.append(descriptor)
        else:
            raise InputError(
                f"In a Range a bare number copies another dimension, and dimension {at} cannot copy {descriptor}. "
                f"For the size {descriptor}, write [{descriptor}]."
            )
    return Sizes(tuple(dimensions))


def _range_values(descriptor: Any, signed: bool) -> Sequence[int]:
    if not _whole_numbers(descriptor) or not 1 <= len(descriptor) <= 4 or (descriptor[0] < 0 and not signed):
        raise InputError(
            "A Range descriptor is [size], [first, last], [first, step, last] or [first, step, growth, last] "
            f"in whole numbers; got {str(descriptor)[:80]}."
        )
    value, last = descriptor[0], descriptor[-1]
    step = descriptor[1] if len(descriptor) > 2 else value
    growth = descriptor[2] if len(descriptor) > 3 else 0
    if value >= last:  # Tensile always runs the first size
        return [value]
    if step < 0 or growth < 0 or step == growth == 0:
        raise InputError(f"The Range descriptor {descriptor} never reaches {last}. Give it a positive step.")
    values = range(value, min(last + 1, value + step * (MAX_SIZES + 1)), step) if not growth else []
    while isinstance(values, list) and value <= last and len(values) <= MAX_SIZES:
        values.append(value)
        value, step = value + step, step + growth
    return values


def _from_mapping(entry: dict[str, Any], kind: ProblemType) -> Any:
    for name in entry:
        if name not in _EXACT_KEYS and not str(name).startswith("pad"):
            raise InputError(unknown("key of Exact", name, _EXACT_KEYS))
    size = entry.get("sizes")
    if not isinstance(size, list) or len(size) != len(kind.roles):
        return size
    strides = [entry.get(f"strides{matrix}") for matrix in "DCAB"]
    return size + [each[1] if isinstance(each, list) and len(each) > 1 else -1 for each in strides]


def _whole_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


SIZE_READERS = {"Range": _ranged, "Exact": _exact}  # Tensile runs them in this order


def default_sizes(kind: ProblemType) -> list[Any]:
    """The ProblemSizes that Tensile times where a block has no BenchmarkFinalParameters."""
    cubes = [64, 64, 64, 512]
    return {"mnk": [{"Range": [cubes, 0, 0]}], "mnbk": [{"Range": [cubes, 0, [1], 0]}]}.get(kind.roles, [])


def with_problems(entries: Sequence[Any], kind: ProblemType, problems: Sequence[Problem]) -> list[Any]:
    """ProblemSizes that give just these problems. A Range that loses a size is written out as the sizes that stay."""
    wanted, missing, written = set(problems), dict.fromkeys(problems), list[Any]()
    for form, entry in (pair for each in entries for pair in (each or {}).items()):
        own = [kind.problem(size) for size in SIZE_READERS[form](entry, kind)] if form in SIZE_READERS else []
        staying = [problem for problem in own if problem in wanted]
        written += [{form: entry}] if staying == own else [{"Exact": kind.size(problem)} for problem in staying]
        for problem in staying:
            missing.pop(problem, None)
    return written + [{"Exact": kind.size(problem)} for problem in missing]
