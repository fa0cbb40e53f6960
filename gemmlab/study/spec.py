"""What a study searches, as far as a file can hold it, and whether another set-up may resume it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, StudyError, warn_caller
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import freeze, plain
from gemmlab.search.space import SearchSpace
from gemmlab.targets.base import Target
from gemmlab.targets.no_target import NoTarget
from gemmlab.targets.rules import TargetRules

USERS_OBJECT = "<an object of the user's>"  # stands in the file for a setting that is not JSON
Json = Mapping[str, Any]


class Task(NamedTuple):
    """One ranking: a problem on one kind of device."""

    problem: Problem
    device: str


@dataclass(frozen=True)
class StudySpec:
    """The problems, the space and the settings keep their earlier values. The last of each is in force."""

    all_problems: Sequence[Problem]  # every one that the study has had
    searched: Sequence[Sequence[int]]  # each list of problems, as positions in `all_problems`
    devices: Sequence[str]
    basis: str
    target: Json | None  # the arguments of `gl.target`, or None for the user's own
    description: Json | None  # of the device
    spaces: Sequence[Json] = ()  # each space's lists
    functions: Mapping[str, str] = field(default_factory=dict)  # whose `valid` and `rules` are: "target" or "user"
    meanings: Json = field(default_factory=dict)
    default_space: bool = False  # whether the first space was the target's own
    backend: str = "guided"
    seed: int = 0
    settings: Sequence[Json] = ({},)  # the backend's first settings, and then each change
    origin: Json | None = None  # the config that it came from: `source`, `text`, `block`, and the `space` that it gave

    @classmethod
    def of(cls, problems: Sequence[Problem], target: Target, devices: Sequence[str], space: SearchSpace) -> Self:
        positions, description = list(range(len(problems))), storable(target.describe())
        return cls(problems, [positions], devices, target.basis, target.recipe(), description).with_space(space)

    @cached_property
    def problems(self) -> list[Problem]:
        return [self.all_problems[position] for position in self.searched[-1]]

    @cached_property
    def tasks(self) -> list[Task]:
        """Of all the problems, so that a row keeps its task when its problem is removed."""
        return [Task(problem, device) for problem in self.all_problems for device in self.devices]

    @cached_property
    def active(self) -> list[int]:
        """The positions in `tasks` of those that are searched now."""
        count = len(self.devices)
        return [position * count + device for position in self.searched[-1] for device in range(count)]

    @property
    def has_target(self) -> bool:
        """False for a config that was opened only to be edited. Its file says so in the place of a device."""
        return list(self.devices) != [NoTarget.device]

    def with_problems(self, problems: Sequence[Problem]) -> Self:
        known = list(dict.fromkeys([*self.all_problems, *problems]))
        return replace(self, all_problems=known, searched=[*self.searched, list(map(known.index, problems))])

    def with_space(self, space: SearchSpace) -> Self:
        functions = {name: function for name in ("valid", "rules") if (function := getattr(space, name))}
        owners = {name: "target" if isinstance(own, TargetRules) else "user" for name, own in functions.items()}
        spaces = [*self.spaces, space.to_dict()]
        return replace(self, spaces=spaces, functions=owners, meanings=storable(space.meanings))

    def with_target(self, target: Target, devices: Sequence[str]) -> Self:
        """A study that had no target takes the first that it is given."""
        if self.has_target:
            return self
        description = storable(target.describe())
        return replace(self, devices=devices, basis=target.basis, target=target.recipe(), description=description)

    def with_settings(self, settings: Json) -> Self:
        return replace(self, settings=[*self.settings, storable(settings)])

    def require_problems(self, problems: Sequence[Problem], path: os.PathLike[str]) -> None:
        """They may be those that the study began with, or any that it has had since."""
        if any(set(problems) == {self.all_problems[i] for i in positions} for positions in self.searched):
            return
        odd = next(p for p in (*problems, *self.problems) if (p in problems) != (p in self.problems))
        detail = f"it {'also has' if odd in self.problems else 'does not have'} {odd}"
        raise _other(path, "other problems", detail, " To change its problems, open it and set study.problems.")

    def require_devices(self, devices: Sequence[str], basis: str, path: os.PathLike[str] | None) -> None:
        if set(devices) != set(self.devices) or basis != self.basis:
            there, here = " and ".join(map(repr, self.devices)), " and ".join(map(repr, devices))
            raise _other(path, "another device", f"it was {self.basis} on {there}, and this is {basis} on {here}")

    def require_space(self, space: SearchSpace, path: os.PathLike[str], *, default: bool = False) -> None:
        """It may be the one that the study began with, or any that it has had since.

        A release may change a target's `default` space, and the call that began a study must still resume it.
        """
        given = space.to_dict()
        if any(freeze(given) == freeze(lists) for lists in self.spaces):
            return
        here, there, detail = given["parameters"], self.spaces[0]["parameters"], "by groups"
        if name := next((name for name in here | there if here.get(name) != there.get(name)), None):
            detail = f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        if not (default and self.default_space):
            raise _other(path, "another space", detail, " To change its space, open it and set study.space.")
        message = f"{path} keeps its own space, which is not the target's default: {detail}."
        warn_caller(f"{message} Set study.space to change it.")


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


def _other(path: os.PathLike[str] | None, what: str, detail: str, hint: str = "") -> StudyError:
    return StudyError(
        f"{path or 'This study'} is for {what}: {detail}. It was left as it is. "
        f"Choose another path, or read it with Study.open.{hint}"
    )
