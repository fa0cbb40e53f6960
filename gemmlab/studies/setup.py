"""What a study is set up with: the facts that a file can hold, and the user's objects that it cannot."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from gemmlab.errors import InputError, StudyError
from gemmlab.problem import Problem
from gemmlab.search import registry as backends
from gemmlab.search.backend import Backend, Context
from gemmlab.search.genes import freeze, plain
from gemmlab.search.space import SearchSpace
from gemmlab.studies.history import History
from gemmlab.targets.base import Target

DEFAULT_BACKEND = "guided"
_OBJECT = "<an object of the user's>"  # stands in the file for a setting that is not JSON


class Setup:
    """The target, space, backend and settings in use. What the caller did not give is made from the facts."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.given_target: Target | None = None
        self.given_space: SearchSpace | None = None  # only its functions count; the lists are in the facts
        self.given_backend: type[Backend] | None = None
        self.given_settings: list[dict[str, Any]] = []
        self._space: tuple[Any, Any, SearchSpace] | None = None

    @property
    def facts(self) -> dict[str, Any]:
        return self.history.facts

    @property
    def target(self) -> Target:
        if self.given_target is None:
            if self.facts["target"] is None:
                raise StudyError(
                    f"This study's target ({', '.join(self.facts['devices'])}) is your own object, which a file "
                    "cannot hold. Pass it again: Study.open(path, target=...)."
                )
            self.given_target = make_target(**self.facts["target"])
        return self.given_target

    @property
    def space(self) -> SearchSpace:
        """The current lists, with whichever functions are at hand."""
        lists, given = self.facts["spaces"][-1], self.given_space
        if given is None and "target" in self.facts["functions"].values() and self._can_make_target():
            given = self.given_space = self._target_functions()
        if not self._space or self._space[0] is not lists or self._space[1] is not given:
            functions = {name: getattr(given, name, None) for name in ("valid", "rules")}
            self._space = lists, given, SearchSpace.from_dict(lists, meanings=self.facts["meanings"], **functions)
        return self._space[2]

    def whole_space(self) -> SearchSpace:
        """The space, for searching: refused if one of its functions is missing."""
        space = self.space
        for name, owner in self.facts["functions"].items():
            if owner == "user" and getattr(space, name) is None:
                raise StudyError(
                    f"This study's space has your own `{name}` function, which a file cannot hold. "
                    "Pass the space again, with the function: Study.open(path, space=...)."
                )
        return space

    def change_problems(self, problems: Sequence[Problem]) -> None:
        """Before anything is measured. The target's rules are about particular problems, so they are made again."""
        for problem in problems:
            self.target.require(problem)
        self.history = History(self.facts | {"problems": [problem.to_dict() for problem in problems]})
        if self.given_space and self.facts["functions"].get("rules") == "target":
            self.given_space = self.given_space.replace(rules=self.target.space(problems).rules)

    def edit_space(self, space: SearchSpace) -> None:
        self.given_space = space
        self.facts.update(space_facts(space, self.facts["spaces"]))

    def backend(self, context: Context) -> Backend:
        """A new backend, with each change of settings applied in turn."""
        kind = self.facts["backend"]
        own = self.given_backend if self.given_backend and backend_name(self.given_backend) == kind else None
        if kind.startswith("class ") and not own:
            raise StudyError(
                f"This study's backend is your own {kind}, which a file cannot hold. "
                "Pass it again: Study.open(path, backend=...)."
            )
        first, *later = self._settings()
        backend = make_backend(own or kind, context, first)
        for settings in later:
            backend.configure(**settings)
        return backend

    def add_settings(self, settings: dict[str, Any]) -> None:
        self.given_settings.append(settings)
        self.facts["settings"] = [*self.facts["settings"], storable(settings)]

    def _settings(self) -> list[dict[str, Any]]:
        changes, later = [], set[str]()
        for stored in reversed(self.facts["settings"]):
            given = next((settings for settings in self.given_settings if storable(settings) == stored), None)
            lost = [] if given else [name for name, value in stored.items() if _OBJECT in repr(value)]
            for name in sorted(set(lost) - later):
                raise StudyError(
                    f"This study's setting {name!r} holds your own object, which a file cannot hold. "
                    "Pass it again: Study.open(path, settings=...)."
                )
            changes.append(given or {name: value for name, value in stored.items() if name not in lost})
            later.update(stored)
        return changes[::-1]

    def _can_make_target(self) -> bool:
        return self.given_target is not None or self.facts["target"] is not None

    def _target_functions(self) -> SearchSpace:
        default = self.target.space(self.history.problems)
        users = {name: None for name in ("valid", "rules") if self.facts["functions"].get(name) != "target"}
        return default.replace(None, **users)  # type: ignore[arg-type]


def new_facts(
    problems: Sequence[Problem], target: Target, devices: Sequence[str], space: SearchSpace
) -> dict[str, Any]:
    describe = getattr(target, "describe", None)
    return {
        "problems": [problem.to_dict() for problem in problems],
        "devices": list(devices),
        "basis": target.basis,
        "target": target.recipe(),
        "description": storable(describe()) if describe else None,
        **space_facts(space, []),
        "backend": DEFAULT_BACKEND,
        "seed": 0,
        "settings": [{}],
        **blank_search(),
    }


def blank_search() -> dict[str, Any]:
    return {"state": {}, "told": 0, "injected": [], "champions": [], "log": [], "statistics": [], "stopped": None}


def space_facts(space: SearchSpace, earlier: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    functions = {name: function for name in ("valid", "rules") if (function := getattr(space, name))}
    return {
        "spaces": [*earlier, space.to_dict()],
        "functions": {name: _owner(function) for name, function in functions.items()},
        "meanings": storable(space.meanings),
    }


def _owner(function: Any) -> str:
    """A target's rules can be had from the target again."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return "target" if module.startswith(("gemmlab.targets.", "gemmlab.kernels.")) else "user"


def require_problems(history: History, problems: Sequence[Problem], path: os.PathLike[str]) -> None:
    if set(problems) != set(history.problems):
        odd = next(p for p in (*problems, *history.problems) if (p in problems) != (p in history.problems))
        raise _other(path, "other problems", f"it {'also has' if odd in history.problems else 'does not have'} {odd}")


def require_devices(history: History, devices: Sequence[str], basis: str, path: os.PathLike[str] | None) -> None:
    facts = history.facts
    if set(devices) != set(facts["devices"]) or basis != facts["basis"]:
        there, here = " and ".join(map(repr, facts["devices"])), " and ".join(map(repr, devices))
        raise _other(path, "another device", f"it was {facts['basis']} on {there}, and this is {basis} on {here}")


def require_space(history: History, space: SearchSpace, path: os.PathLike[str]) -> None:
    """The space may be the one that the study began with, or any that it has had since."""
    given, first = space.to_dict(), history.facts["spaces"][0]
    if any(freeze(given) == freeze(lists) for lists in history.facts["spaces"]):
        return
    here, there = given["parameters"], first["parameters"]
    name = next((name for name in here | there if here.get(name) != there.get(name)), None)
    detail = f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here" if name else "by groups"
    raise _other(path, "another space", detail, " To change its space, open it and set study.space.")


def _other(path: os.PathLike[str] | None, what: str, detail: str, hint: str = "") -> StudyError:
    return StudyError(
        f"{path or 'This study'} is for {what}: {detail}. It was left as it is. "
        f"Choose another path, or read it with Study.open.{hint}"
    )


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
        return make_target(target)
    if not isinstance(target, Target):
        hint = " Wrap a function in gl.CustomTarget(...)." if callable(target) else ""
        raise InputError(f"target is a name such as 'cpu' or a target, got {type(target).__name__}.{hint}")
    return target


def as_space(space: SearchSpace) -> SearchSpace:
    if not isinstance(space, SearchSpace):
        raise InputError(f"space must be a gl.SearchSpace, got {type(space).__name__}.")
    return space


def as_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 0:
        raise InputError(f"{name} must be a whole number that is not negative, got {value!r}.")
    return int(value)


def make_target(name: str, **options: Any) -> Target:
    from gemmlab.targets import registry  # a study of the user's own function needs no kernel writer

    return registry.target(name, **options)


def backend_name(backend: str | type[Backend]) -> str:
    if isinstance(backend, str):
        return backend.strip().lower()
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise InputError(f"backend is a name such as 'guided' or a subclass of Backend, got {backend!r}.")
    return f"class {backend.__name__}"


def make_backend(backend: str | type[Backend], context: Context, settings: Mapping[str, Any]) -> Backend:
    return backends.create(backend, context, **settings) if isinstance(backend, str) else backend(context, **settings)


def storable(value: Any) -> Any:
    """The value as JSON, with a mark in place of each part that is not."""
    if isinstance(value, Mapping):
        return {str(name): storable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    try:
        return plain(value, "setting")
    except InputError:
        return _OBJECT
