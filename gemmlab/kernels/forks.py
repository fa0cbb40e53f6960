"""Fork parameters and validity rules are each declared once. Spaces, errors and docs are made from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Generic, TypeVar

from gemmlab.errors import InputError, unknown

Plan = TypeVar("Plan")
ANY_SIZE = range(2**31)


@dataclass(frozen=True)
class Fork:
    name: str
    abbreviation: str  # in solution names
    default: Any  # where a candidate leaves it out
    values: tuple[Any, ...]  # what the default space offers
    meaning: str
    accepts: range | None = None  # what a user may ask for, if that is more than `values`
    modes: tuple[int, ...] | None = None  # the values of StreamK under which it has an effect, if not all
    needs: str | None = None  # another parameter, which must be above 1 for this one to have an effect

    def shapes(self, values: Mapping[str, Any]) -> bool:
        """Whether this parameter makes the candidate differ from the default one."""
        idle = (self.modes and values["StreamK"] not in self.modes) or (self.needs and values[self.needs] == 1)
        return values[self.name] != self.default and not idle

    def objection(self, value: Any) -> str | None:
        if self.accepts is None:
            if isinstance(value, int | str) and value in self.values:
                return None
            return f"{self.name} is {value!r}, and must be one of {', '.join(map(repr, self.values))}"
        if isinstance(value, int) and value in self.accepts:
            return None
        steps = f" in steps of {self.accepts.step}" if self.accepts.step > 1 else ""
        return (
            f"{self.name} is {value!r}, and must be a whole number from {self.accepts[0]} to {self.accepts[-1]}{steps}"
        )


@dataclass(frozen=True)
class Rule(Generic[Plan]):
    name: str
    reason: str
    check: Callable[[Plan], str | None]  # the arithmetic of a rejection, or None


def at_most(needed: int, available: int, what: str) -> str | None:
    return f"needs {needed:,} {what}, has {available:,}" if needed > available else None


def complete(forks: Mapping[str, Fork], candidate: Mapping[str, Any]) -> dict[str, Any]:
    """The candidate with a value for every fork parameter, in their declared order."""
    values = {name: fork.default for name, fork in forks.items()}
    for name, value in candidate.items():
        if name not in values:
            raise InputError(unknown("fork parameter", name, forks))
        values[name] = int(value) if type(value) is not int and isinstance(value, Integral) else value
    return values


def declare(*forks: Fork | Sequence[Fork]) -> dict[str, Fork]:
    return {fork.name: fork for entry in forks for fork in ((entry,) if isinstance(entry, Fork) else entry)}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
