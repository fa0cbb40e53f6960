"""The facts of a study: all of its set-up that a file can hold, and whether another set-up may resume it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gemmlab.errors import InputError, StudyError
from gemmlab.problem import Problem
from gemmlab.search.genes import freeze, plain
from gemmlab.search.space import SearchSpace
from gemmlab.studies.history import History
from gemmlab.targets.base import Target

DEFAULT_BACKEND = "guided"
USERS_OBJECT = "<an object of the user's>"  # stands in the file for a setting that is not JSON


def new_facts(
    problems: Sequence[Problem], target: Target, devices: Sequence[str], space: SearchSpace
) -> dict[str, Any]:
    return {
        **problem_facts(problems),
        "devices": list(devices),
        "basis": target.basis,
        "target": target.recipe(),
        "description": storable(target.describe()),
        **space_facts(space, []),
        "backend": DEFAULT_BACKEND,
        "seed": 0,
        "settings": [{}],
        **blank_search(0),
    }


def problem_facts(problems: Sequence[Problem]) -> dict[str, Any]:
    """`searched` has each list of problems that the study has had, as positions in `problems`."""
    return {"problems": [problem.to_dict() for problem in problems], "searched": [list(range(len(problems)))]}


def blank_search(first: int) -> dict[str, Any]:
    """The facts of a search that begins with generation `first`."""
    backend: dict[str, Any] = {"state": {}, "log": [], "statistics": [], "champions": []}
    return backend | {"first": first, "told": first, "injected": [], "carried": [], "stopped": None}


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
    """The problems may be those that the study began with, or any that it has had since."""
    if any(set(problems) == {history.all_problems[i] for i in indexes} for indexes in history.facts["searched"]):
        return
    odd = next(p for p in (*problems, *history.problems) if (p in problems) != (p in history.problems))
    detail = f"it {'also has' if odd in history.problems else 'does not have'} {odd}"
    raise _other(path, "other problems", detail, " To change its problems, open it and set study.problems.")


def require_devices(history: History, devices: Sequence[str], basis: str, path: os.PathLike[str] | None) -> None:
    facts = history.facts
    if set(devices) != set(facts["devices"]) or basis != facts["basis"]:
        there, here = " and ".join(map(repr, facts["devices"])), " and ".join(map(repr, devices))
        raise _other(path, "another device", f"it was {facts['basis']} on {there}, and this is {basis} on {here}")


def require_space(history: History, space: SearchSpace, path: os.PathLike[str], *, default: bool = False) -> None:
    """The space may be the one that the study began with, or any that it has had since.

    A release may change a target's `default` space, and the call that began a study must still resume it.
    """
    given, first = space.to_dict(), history.facts["spaces"][0]
    if any(freeze(given) == freeze(lists) for lists in history.facts["spaces"]):
        return
    here, there = given["parameters"], first["parameters"]
    name = next((name for name in here | there if here.get(name) != there.get(name)), None)
    detail = f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here" if name else "by groups"
    # Early files do not say whether they began with the default.
    if default and history.facts.get("default_space", history.facts["functions"].get("rules") == "target"):
        message = f"{path} keeps its own space, which is not the target's default: {detail}."
        warnings.warn(f"{message} Set study.space to change it.", stacklevel=4)
        return
    raise _other(path, "another space", detail, " To change its space, open it and set study.space.")


def _other(path: os.PathLike[str] | None, what: str, detail: str, hint: str = "") -> StudyError:
    return StudyError(
        f"{path or 'This study'} is for {what}: {detail}. It was left as it is. "
        f"Choose another path, or read it with Study.open.{hint}"
    )


def storable(value: Any) -> Any:
    """The value as JSON, with a mark in place of each part that is not."""
    if isinstance(value, Mapping):
        return {str(name): storable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    try:
        return plain(value, "setting")
    except InputError:
        return USERS_OBJECT
