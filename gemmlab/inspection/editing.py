"""Edits to a space and to a list of sizes, from the text that people type."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.formats.safe_yaml import YamlError, load_yaml
from gemmlab.formats.tensile_space import space_from_yaml
from gemmlab.problem import Problem
from gemmlab.search.genes import freeze
from gemmlab.search.space import Census, SearchSpace, genes
from gemmlab.study.backend import on_target
from gemmlab.targets.base import Target
from gemmlab.targets.written import WriterTarget

EXACT_UP_TO = 10_000  # combinations
SAMPLE = 1500
YAML = "Fork parameters"


def with_gene(space: SearchSpace, gene: str, values: list[Any], target: Target | None) -> SearchSpace:
    if not values:
        raise InputError(f"{gene} needs at least one value. Switch another on first.")
    if gene in genes(space) and gene not in space.parameters:
        return space.replace(groups=[values if gene == f"group_{n}" else group for n, group in enumerate(space.groups)])
    _check(gene, values, target)
    return space.replace({gene: values})


def merged(known: Sequence[Any], more: Sequence[Any]) -> list[Any]:
    """Both lists, each value once. A new number goes before the first larger one: mutation moves along the list."""
    values, seen = list(known), set(map(freeze, known))
    for value in more:
        if freeze(value) not in seen:
            seen.add(freeze(value))
            larger = (at for at, old in enumerate(values) if {type(old), type(value)} <= {int, float} and old > value)
            values.insert(next(larger, len(values)), value)
    return values


def values_of(text: str, gene: str) -> list[Any]:
    """Values as in YAML, with commas between them."""
    return list(load_yaml(f"[{text}]", source=gene))


def from_yaml(text: str, space: SearchSpace, target: Target | None) -> SearchSpace:
    """The lists in the text, under the space's rules. Every refusal that belongs to a line names it."""
    read = space_from_yaml(text, source=YAML)
    if not read.genes.values:
        raise YamlError(YAML, None, "there is no parameter. Write lines such as `- DepthU: [64, 128]`.")
    for name, values in read.genes.values.items():
        try:
            _check(name, values, target)
        except InputError as error:
            named = (n for n, line in enumerate(text.splitlines(), 1) if re.search(rf"{re.escape(name)}\W*:", line))
            raise YamlError(YAML, next(named, None), str(error)) from None
    return SearchSpace(read.parameters, space.valid, groups=read.groups, rules=space.rules, meanings=space.meanings)


def _check(name: str, values: Sequence[Any], target: Target | None) -> None:
    if target and (known := target.parameters()) is not None and name not in known:
        raise InputError(unknown("fork parameter", name, known))
    for value in values if isinstance(target, WriterTarget) else ():
        if objection := target.forks[name].objection(value):  # type: ignore[union-attr]
            raise InputError(f"{objection}.")


def census(space: SearchSpace, target: Target | None, problems: Sequence[Problem]) -> Census:
    """Quick enough to repeat after every edit."""
    judged = on_target(space, target, problems) if target else space
    return judged.census(limit=EXACT_UP_TO if space.size <= EXACT_UP_TO else SAMPLE)


def size_of(text: str, like: Problem) -> Problem:
    """A size such as "512x384x1024", then optionally a type and transposes. Those default to `like`'s."""
    size, *words = text.split() or [""]
    problem = Problem.parse(size, dtype=like.dtype, trans=like.trans)
    for word in words:
        problem = replace(problem, trans=word) if re.fullmatch("(?i)[NT]{2}", word) else replace(problem, dtype=word)
    return problem


def duration(seconds: float) -> str:
    steps = ((365.25 * 86400, "years"), (86400, "days"), (3600, "hours"), (60, "minutes"))
    scale, unit = next((step for step in steps if seconds >= 2 * step[0]), (1, "s"))
    return f"{seconds / scale:,.0f} {unit}" if seconds >= 10 else f"{seconds:.2g} s"
