"""Parsing and checking of what users type: edits to a search space, sizes and paths."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.formats.safe_yaml import YamlError, load_yaml
from gemmlab.formats.tensile.space import space_from_yaml
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import freeze
from gemmlab.search.space import Candidate, Census, SearchSpace, genes
from gemmlab.study.backend import on_target
from gemmlab.targets.base import Target

EXACT_UP_TO = 10_000  # combinations
SAMPLE = 1500
YAML = "Fork parameters"


def with_gene(space: SearchSpace, gene: str, values: list[Any], target: Target | None) -> SearchSpace:
    if not values:
        raise InputError(f"{gene} needs at least one value. Switch another on first.")
    if gene in genes(space) and gene not in space.parameters:
        return space.replace(groups=[values if gene == f"group_{n}" else group for n, group in enumerate(space.groups)])
    for value in values:
        _check(target, gene, value)
    return space.replace({gene: values})


def widened(space: SearchSpace, name: str, value: Any) -> SearchSpace:
    """With one more value. In a group, each alternative with the value nearest to it gets a twin that has it."""
    groups = [list(group) for group in space.groups]
    for group in groups:
        if own := [entry for entry in group if name in entry]:
            nearest = min(own, key=lambda entry: _distance(entry[name], value))[name]
            group += [twin for entry in own if entry[name] == nearest and (twin := entry | {name: value}) not in group]
    lists = {name: merged(space.parameters[name], [value])} if name in space.parameters else {}
    return space.replace(lists, groups=groups)


def _distance(a: Any, b: Any) -> float:
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return sum(map(_distance, a, b))
    return abs(a - b) if isinstance(a, int) and isinstance(b, int) else math.inf


def merged(known: Sequence[Any], more: Sequence[Any]) -> list[Any]:
    """Both lists, each value once. A new number goes before the first larger one: mutation moves along the list."""
    values, seen = list(known), set(map(freeze, known))
    for value in more:
        if freeze(value) not in seen:
            seen.add(freeze(value))
            larger = (at for at, old in enumerate(values) if {type(old), type(value)} <= {int, float} and old > value)
            values.insert(next(larger, len(values)), value)
    return values


def values_of(text: str, gene: str, known: Sequence[Any] = ()) -> list[Any]:
    """Values as in YAML, with commas between them. Where the known values are lists, one may go without brackets."""
    values = [
        int(value) if isinstance(value, str) and value.isdecimal() and not re.search("['\"]", text) else value
        for value in load_yaml(f"[{text}]", source=gene)  # which leaves 096 as text
    ]
    if values and any(isinstance(each, list) for each in known) and not any(isinstance(v, list) for v in values):
        return [values]
    return values


def from_yaml(text: str, space: SearchSpace, target: Target | None) -> SearchSpace:
    """The lists in the text, under the space's rules. Every refusal that belongs to a line names it."""
    read = space_from_yaml(text, source=YAML, check=partial(_check, target))
    if not read.genes.values:
        raise YamlError(YAML, None, "there is no parameter. Write lines such as `- DepthU: [64, 128]`.")
    return SearchSpace(read.parameters, space.valid, groups=read.groups, rules=space.rules, meanings=space.meanings)


def _check(target: Target | None, name: str, value: Any) -> None:
    if target and (known := target.parameters()) is not None and name not in known:
        raise InputError(unknown("fork parameter", name, known))
    if target and target.writes_kernels and (objection := target.forks[name].objection(value)):
        raise InputError(f"{objection}.")


def fitted(candidate: Candidate, space: SearchSpace) -> Candidate:
    """The candidate, or if it comes from a space of other parameters, the nearest one in this space."""
    if candidate.keys() == space.genes.values.keys():
        return candidate
    return space.genes.decode(space.genes.nearest(candidate))


def census(space: SearchSpace, target: Target | None, problems: Sequence[Problem]) -> Census:
    """Quick enough to repeat after every edit."""
    if target and not target.measures:  # with no rules there is nothing to count
        return Census(space.size, space.genes.size, True, {}, {}, {})
    judged = on_target(space, target, problems) if target else space
    return judged.census(limit=EXACT_UP_TO if space.size <= EXACT_UP_TO else SAMPLE)


def size_of(text: str, like: Problem) -> Problem:
    """A size such as "512x384x1024", then optionally a type, transposes and an epilogue. Those default to `like`'s."""
    size, *words = text.split() or [""]
    problem = Problem.parse(size, dtype=like.dtype, trans=like.trans, epilogue=like.epilogue)
    for word in words:
        problem = problem.with_word(word)
    if problem.dtype == like.dtype and problem.out_dtype is None:
        return replace(problem, out_dtype=like.out_dtype)
    return problem


def unquoted(text: str) -> str:
    """A typed path. A file manager copies a path with quotes around it."""
    return text.strip().strip("\"'")


def duration(seconds: float) -> str:
    steps = ((365.25 * 86400, "years"), (86400, "days"), (3600, "hours"), (60, "minutes"))
    scale, unit = next((step for step in steps if seconds >= 2 * step[0]), (1, "s"))
    return f"{seconds / scale:,.0f} {unit}" if seconds >= 10 else f"{seconds:.2g} s"
