"""A study's arguments, each as the study needs it or else refused."""

from collections.abc import Iterable

import pandas as pd

from gemmlab.errors import InputError
from gemmlab.problem import Problem
from gemmlab.search.backend import Backend
from gemmlab.search.space import SearchSpace
from gemmlab.targets import registry
from gemmlab.targets.base import Target


def as_problems(problems: Problem | Iterable[Problem]) -> list[Problem]:
    if isinstance(problems, pd.DataFrame):
        raise InputError("A study takes problems, not a table. Pass gl.problems_of(table).")
    listed = list(problems) if isinstance(problems, Iterable) and not isinstance(problems, str) else [problems]
    if not listed:
        raise InputError("A study needs at least one problem, such as gl.Problem(512, 512, 512).")
    for problem in listed:
        if not isinstance(problem, Problem):
            raise InputError(f"A study takes problems such as gl.Problem(512, 512, 512), got {problem!r}.")
    return list(dict.fromkeys(listed))


def as_target(target: Target | str) -> Target:
    if isinstance(target, str):
        return registry.target(target)
    if not isinstance(target, Target):
        hint = " Wrap a function in gl.CustomTarget(...)." if callable(target) else ""
        raise InputError(f"target is a name such as 'cpu' or a target, got {type(target).__name__}.{hint}")
    return target


def as_space(space: SearchSpace) -> SearchSpace:
    if not isinstance(space, SearchSpace):
        raise InputError(f"space must be a gl.SearchSpace, got {type(space).__name__}.")
    return space


def backend_name(backend: str | type[Backend]) -> str:
    if isinstance(backend, str):
        return backend.strip().lower()
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise InputError(f"backend is a name such as 'guided' or a subclass of Backend, got {backend!r}.")
    return f"class {backend.__name__}"
