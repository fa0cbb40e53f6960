"""How an exercise is marked: a checker tries the answer on many cases, and shows the first that it gets wrong."""

import dis
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import isfunction
from typing import Any, Literal, ParamSpec

from markupsafe import Markup

Arguments = ParamSpec("Arguments")
Outcome = Literal["passed", "failed", "not attempted"]
COLOURS = {"passed": "#2e8540", "failed": "#d32f2f", "not attempted": "#888"}
EMPTY_BODY = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}  # the bytecode of `...` or `pass`


@dataclass(frozen=True, repr=False)
class Verdict:
    """It is shown rather than raised, so that Run All gets past an unfinished exercise."""

    outcome: Outcome
    message: str

    def __bool__(self) -> bool:
        return self.outcome == "passed"

    def __repr__(self) -> str:
        return f"{self.outcome.capitalize()}. {self.message}"

    def _repr_html_(self) -> str:
        style = f"border-left: 4px solid {COLOURS[self.outcome]}; padding: 4px 10px; white-space: pre-wrap"
        return Markup('<div style="{}"><b>{}.</b> {}</div>').format(style, self.outcome.capitalize(), self.message)


class Counterexample(Exception):
    """A case that the answer gets wrong: the input, what came back, and what should have."""


class NotAttempted(Exception):
    pass


def checker(check: Callable[Arguments, str]) -> Callable[Arguments, Verdict]:
    """`check` returns a sentence on what it tried, or raises a Counterexample."""

    @wraps(check)
    def marked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Verdict:
        try:
            return Verdict("passed", check(*arguments, **options))
        except Counterexample as case:
            return Verdict("failed", str(case))
        except NotAttempted:
            return Verdict("not attempted", "Put your answer in place of the dots, and run this cell again.")

    return marked


def attempt(answer: Callable[..., Any], *arguments: Any, case: str) -> Any:
    """Call the student's function. `case` describes the arguments, in case it raises or returns nothing."""
    try:
        result = answer(*arguments)
    except Exception as error:
        raise Counterexample(f"For {case}, your function raised {type(error).__name__}: {error}") from error
    if result is ... or (result is None and _is_empty(answer)):
        raise NotAttempted
    if result is None:
        raise Counterexample(f"For {case}, your function returned None. Is a `return` missing?")
    return result


def _is_empty(function: Callable[..., Any]) -> bool:
    """An exercise is handed out with dots for the body of a function."""
    return isfunction(function) and {instruction.opname for instruction in dis.get_instructions(function)} <= EMPTY_BODY
