"""Candidates as genomes: one index for each parameter that has several values, and one for each group."""

import json
import math
import numbers
import random
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gemmlab.caching import cached_property
from gemmlab.errors import InputError

Candidate = dict[str, Any]
Genome = tuple[int, ...]

SCALARS = frozenset({int, float, bool, str, type(None)})
_MAX_DEPTH = 16
_PAIRS = "<pairs>"


def plain(value: Any, name: str, depth: int = 0) -> Any:
    """A copy of the value made of Python scalars, lists, and dicts whose keys are text or whole numbers."""
    if depth > _MAX_DEPTH:
        raise InputError(f"A value of {name!r} nests more than {_MAX_DEPTH} lists deep.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, list | tuple | range):
        return [plain(item, name, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(field, str) or type(field) is int for field in value):
        return {field: plain(item, name, depth + 1) for field, item in value.items()}
    raise InputError(
        f"{name!r} has the value {value!r}, which a study cannot store. "
        "Use finite numbers, booleans, text, None or lists of them."
    )


def as_json(value: Any) -> Any:
    """JSON's keys are text, so a mapping that has numbers for keys, such as {3: 256}, is stored as a list of pairs."""
    if not isinstance(value, dict):
        return list(map(as_json, value)) if isinstance(value, list | tuple) else value
    items = {field: item if type(item) in SCALARS else as_json(item) for field, item in value.items()}
    return {_PAIRS: list(map(list, items.items()))} if int in map(type, items) else items


def from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(from_json, value)) if isinstance(value, list) else value
    return {field: from_json(item) for field, item in value.get(_PAIRS, value.items())}


def load_json(text: str) -> Any:
    return from_json(json.loads(text)) if _PAIRS in text else json.loads(text)


def freeze(value: Any) -> Hashable:
    """A hashable that is equal for equal values. As in Python, 1, 1.0 and True are one value."""
    if type(value) in SCALARS:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(freeze, value))
    if isinstance(value, Mapping):  # a browser sends the key 3 back as "3", so the two are one key
        return FrozenDict((_as_number(field), freeze(item)) for field, item in value.items())
    return value


class FrozenDict(dict[Any, Any]):
    """A mapping that can be a key, or a cell by which a table is grouped."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _as_number(field: Any) -> Any:
    return int(field) if isinstance(field, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", field) else field


def key(candidate: Mapping[str, Any]) -> tuple[tuple[str, Hashable], ...]:
    """A hashable that is equal for equal candidates, whatever the order of their parameters."""
    return tuple([(name, freeze(candidate[name])) for name in sorted(candidate)])


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Each candidate once, in the order of first appearance."""
    first: dict[Hashable, Candidate] = {}
    for candidate in candidates:
        first.setdefault(key(candidate), candidate)
    return list(first.values())


class Genes:
    """The genes of a space: its parameters in order, then `group_0`, `group_1` and so on.

    A choice of a gene is the dict of values that it sets. A gene with one choice is a constant, outside the genome.
    """

    def __init__(self, parameters: Mapping[str, Sequence[Any]], groups: Sequence[Sequence[Candidate]]) -> None:
        lists = [[{name: value} for value in values] for name, values in parameters.items()]
        names = [*parameters, *(f"group_{index}" for index in range(len(groups)))]
        self._layers = [_Layer(choices) for choices in (*lists, *groups)]
        self._varying = [index for index, layer in enumerate(self._layers) if len(layer.choices) > 1]
        self.names = [names[index] for index in self._varying]
        self.choices = [self._layers[index].choices for index in self._varying]
        self.lengths = [len(choices) for choices in self.choices]
        self.size: int = math.prod(self.lengths)
        self.overlap = sum(len(set().union(*layer.shapes)) for layer in self._layers) > len(self.values)
        self._nested = [name for name, values in self.values.items() if not SCALARS.issuperset(map(type, values))]
        self._base = {name: values[0] for name, values in parameters.items()}
        self._applied = [
            (self._varying.index(index) if index in self._varying else None, layer.choices)
            for index, layer in enumerate(self._layers)
            if index in self._varying or index >= len(parameters)
        ]

    @cached_property
    def values(self) -> dict[str, list[Any]]:
        """Every value of every parameter, from lists and groups alike, in order of first appearance."""
        found: dict[str, dict[Hashable, Any]] = {}
        for layer in self._layers:
            for choice in layer.choices:
                for name, value in choice.items():
                    found.setdefault(name, {}).setdefault(freeze(value), value)
        return {name: list(values.values()) for name, values in found.items()}

    def decode(self, genome: Sequence[int]) -> Candidate:
        candidate = self._base.copy()
        for gene, choices in self._applied:
            candidate.update(choices[0 if gene is None else genome[gene]])
        for name in self._nested:  # whoever edits a candidate's list must not edit the space's
            if name in candidate:
                candidate[name] = _copy(candidate[name])
        return candidate

    def encode(self, candidate: Mapping[str, Any]) -> Genome | None:
        """The genome that spells a candidate, or None if it is not one of the combinations."""
        wanted = {name: freeze(value) for name, value in candidate.items()}
        # Later layers win, so read from the last. Each partial reading is filed under the names that it has set.
        readings: dict[frozenset[str], Genome] = {frozenset(): ()}
        for layer in reversed(self._layers):
            extended: dict[frozenset[str], Genome] = {}
            for settled, picks in readings.items():
                for shape, choice in layer.matches(wanted, settled):
                    extended.setdefault(settled.union(shape), (choice, *picks))
            readings = extended
        whole = readings.get(frozenset(wanted))
        return None if whole is None else tuple([whole[index] for index in self._varying])

    def nearest(self, candidate: Mapping[str, Any]) -> Genome:
        """The candidate's genome or, if it lies outside the lists, the closest choice for each gene."""
        genome = self.encode(candidate)
        return tuple(_closest(choices, candidate) for choices in self.choices) if genome is None else genome

    def neighbours(self, genome: Genome, reach: int) -> Iterator[Genome]:
        """The genomes that differ in one gene, by at most `reach` places in its list."""
        for gene, (choice, length) in enumerate(zip(genome, self.lengths, strict=True)):
            for other in range(max(0, choice - reach), min(length, choice + reach + 1)):
                if other != choice:
                    yield (*genome[:gene], other, *genome[gene + 1 :])

    def at(self, position: int) -> Genome:
        """The genome at a position in the enumeration, with the first gene varying fastest."""
        genome = []
        for length in self.lengths:
            position, choice = divmod(position, length)
            genome.append(choice)
        return tuple(genome)

    def shuffled(self, rng: random.Random) -> Iterator[Genome]:
        """Every genome once, in random order: a Fisher–Yates shuffle that stores only the positions it has moved."""
        moved: dict[int, int] = {}
        for start in range(self.size):
            pick = rng.randrange(start, self.size)
            position = moved.get(pick, pick)
            moved[pick] = moved.pop(start, start)
            yield self.at(position)


class _Layer:
    """One parameter or group, with its distinct choices indexed by the values that they set."""

    def __init__(self, choices: Sequence[Candidate]) -> None:
        self.choices = distinct(choices)
        self.shapes: dict[tuple[str, ...], list[int]] = {}  # a group's alternatives may set different parameters
        for index, choice in enumerate(self.choices):
            self.shapes.setdefault(tuple(sorted(choice)), []).append(index)
        self._tables: dict[Hashable, dict[Hashable, int]] = {}

    def matches(self, wanted: Mapping[str, Hashable], settled: frozenset[str]) -> Iterator[tuple[tuple[str, ...], int]]:
        """For each shape, the first choice that agrees with `wanted` wherever no later layer overrides it."""
        for shape, members in self.shapes.items():
            visible = tuple([name for name in shape if name not in settled])
            if (shape, visible) not in self._tables:
                self._tables[shape, visible] = {
                    tuple(freeze(self.choices[index][name]) for name in visible): index for index in reversed(members)
                }
            choice = self._tables[shape, visible].get(tuple([wanted.get(name, ...) for name in visible]))
            if choice is not None:
                yield shape, choice


def _closest(choices: Sequence[Candidate], candidate: Mapping[str, Any]) -> int:
    gaps = [sum(_gap(value, candidate.get(name)) for name, value in choice.items()) for choice in choices]
    return gaps.index(min(gaps))


def _gap(a: Any, b: Any) -> float:
    """0 for equal values and 1 for unrelated ones. Numbers are nearer the closer their ratio is to 1."""
    if isinstance(a, int | float) and isinstance(b, int | float) and a != b:
        return abs(a - b) / (abs(a) + abs(b))
    return float(freeze(a) != freeze(b))


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [item if type(item) in SCALARS else _copy(item) for item in value]
    return {name: _copy(item) for name, item in value.items()} if isinstance(value, dict) else value
