"""The objects that a study's file cannot hold: its target, its space's functions, and a user's backend or settings."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from gemmlab.errors import GemmlabError, InputError, StudyError
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload
from gemmlab.search import registry as backends
from gemmlab.search.backend import Backend, Context
from gemmlab.search.space import SearchSpace
from gemmlab.study.spec import USERS_OBJECT, StudySpec, Task, storable
from gemmlab.targets import registry as targets
from gemmlab.targets.base import Target
from gemmlab.targets.no_target import NoTarget


@dataclass
class Objects:
    """What the caller gave. Each method makes whatever is missing from the spec, or says what to pass again."""

    given_target: Target | None = None
    given_space: SearchSpace | None = None  # only its functions count; the lists are in the spec
    given_backend: type[Backend] | None = None
    given_settings: list[dict[str, Any]] = field(default_factory=list)
    _space: tuple[StudySpec, SearchSpace] | None = None  # the last that was made

    def target(self, spec: StudySpec) -> Target:
        if self.given_target is None and not spec.has_target:
            self.given_target = NoTarget()
        if self.given_target is None:
            if spec.target is None:
                raise _missing(f"target ({', '.join(spec.devices)}) is your own object", "target")
            self.given_target = targets.from_spec(spec.target)
        return self.given_target

    def ceiling(self, spec: StudySpec, task: Task) -> float:
        """The GFLOPS that no timing of a task can exceed. It is infinite where that is not known."""
        with suppress(GemmlabError):  # the target may be the user's own, or need a device to be made
            return self.target(spec).ceiling_gflops(task.problem, device=task.device) or math.inf
        return math.inf

    def space(self, spec: StudySpec) -> SearchSpace:
        """The present lists, with whichever functions are at hand. The target's rules are for the present problems."""
        if not self._space or self._space[0] is not spec:
            functions = {name: getattr(self.given_space, name, None) for name in ("valid", "rules")}
            stale = functions["rules"] is None or len(spec.searched) > 1
            if stale and spec.functions.get("rules") == "target" and (self.given_target or spec.target):
                functions["rules"] = self.target(spec).space(spec.problems).rules
            self._space = spec, SearchSpace.from_dict(spec.spaces[-1], meanings=spec.meanings, **functions)
        return self._space[1]

    def whole_space(self, spec: StudySpec) -> SearchSpace:
        """The space, for searching: refused if one of its functions is missing."""
        space = self.space(spec)
        for name, owner in spec.functions.items():
            if owner == "user" and getattr(space, name) is None:
                raise _missing(f"space has your own `{name}` function", "space")
        return space

    def backend(self, spec: StudySpec, context: Context) -> Backend:
        """A new backend, with each change of settings applied in turn."""
        first, *later = self._settings(spec)
        if not spec.backend.startswith("class "):
            backend = backends.create(spec.backend, context, **first)
        elif self.given_backend and backend_name(self.given_backend) == spec.backend:
            backend = self.given_backend(context, **first)
        else:
            raise _missing(f"backend is your own {spec.backend}", "backend")
        for settings in later:
            backend.configure(**settings)
        return backend

    def _settings(self, spec: StudySpec) -> list[Mapping[str, Any]]:
        changes, later = list[Mapping[str, Any]](), set[str]()
        for stored in reversed(spec.settings):
            given = next((settings for settings in self.given_settings if storable(settings) == stored), None)
            lost = [] if given else [name for name, value in stored.items() if USERS_OBJECT in repr(value)]
            if needed := sorted(set(lost) - later):
                raise _missing(f"setting {needed[0]!r} holds your own object", "settings")
            changes.append(given or {name: value for name, value in stored.items() if name not in lost})
            later.update(stored)
        return changes[::-1]


def as_problems(problems: Problem | Iterable[Problem] | Workload) -> list[Problem]:
    if isinstance(problems, pd.DataFrame):
        raise InputError("A study takes problems, not a table. Pass gl.problems_of(table).")
    problems = problems.problems if isinstance(problems, Workload) else problems
    listed = list(problems) if isinstance(problems, Iterable) and not isinstance(problems, str) else [problems]
    if not listed:
        raise InputError("A study needs at least one problem, such as gl.Problem(512, 512, 512).")
    for problem in listed:
        if not isinstance(problem, Problem):
            raise InputError(f"A study takes problems such as gl.Problem(512, 512, 512), got {problem!r}.")
    return list(dict.fromkeys(listed))


def as_target(target: Target | str) -> Target:
    if isinstance(target, str):
        return targets.target(target)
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


def _missing(what: str, argument: str) -> StudyError:
    return StudyError(
        f"This study's {what}, which a file cannot hold. Pass it again: Study.open(path, {argument}=...)."
    )
