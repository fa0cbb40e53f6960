"""What a study is set up with: its facts, and the user's objects that a file cannot hold."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

from gemmlab.errors import GemmlabError, StudyError
from gemmlab.problem import Problem
from gemmlab.search import registry as backends
from gemmlab.search.backend import Backend, Context
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.studies import ranking
from gemmlab.studies.arguments import backend_name
from gemmlab.studies.context import on_target
from gemmlab.studies.facts import USERS_OBJECT, blank_search, space_facts, storable
from gemmlab.studies.history import History
from gemmlab.targets.base import Target
from gemmlab.targets.registry import target as make_target

# When the problems change, this many leaders join the next generation: more, if they need no new measurement.
CARRIED_UNSCORED, CARRIED_SCORED = 6, 64


class Setup:
    """The target, space, backend and settings in use. What the caller did not give is made from the facts."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.given_target: Target | None = None
        self.given_space: SearchSpace | None = None  # only its functions count; the lists are in the facts
        self.given_backend: type[Backend] | None = None
        self.given_settings: list[dict[str, Any]] = []
        self.trusted: set[str] = set()  # edited listings that may run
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

    def for_problems(self, problems: Sequence[Problem]) -> Self:
        """A copy with all the measurements, whose search begins again on other problems, from the leaders so far.

        A space that is still the target's own becomes the target's space for the new problems.
        """
        old, target, space = self.history, self.target, self.space
        for problem in problems:
            target.require(problem)
        known = list(dict.fromkeys([*old.all_problems, *problems]))
        facts = old.facts | blank_search(len(old.generations))
        facts["problems"] = [problem.to_dict() for problem in known]
        facts["searched"] = [*facts["searched"], [known.index(problem) for problem in problems]]
        if facts["functions"].get("rules") == "target" and space.to_dict() == target.space(old.problems).to_dict():
            facts["spaces"] = [*facts["spaces"], target.space(problems).to_dict()]
        new = copy.copy(self)
        new.history = History(facts, old.entries[:], old.rows[:], old.generations[:])
        new.follow_problems()
        space = on_target(new.whole_space(), target, problems)
        space.sample(1)  # refuses problems that no candidate suits
        facts["injected"] = [candidate for candidate in old.facts["injected"] if candidate in space]
        facts["carried"] = _carried(new.history, space)
        return new

    def follow_problems(self) -> None:
        """Make the target's rules again, for the problems that the study has now."""
        if self.given_space and self.facts["functions"].get("rules") == "target" and self._can_make_target():
            self.given_space = self.given_space.replace(rules=self.target.space(self.history.problems).rules)

    def ceiling(self, task: int) -> float:
        """The GFLOPS that no timing of a task can exceed. It is infinite where that is not known."""
        problem, device = self.history.tasks[task]
        with suppress(GemmlabError):  # the target may be the user's own, or need a device to be made
            return self.target.ceiling_gflops(problem, device=device) or math.inf
        return math.inf

    def withheld(self, entry: int) -> bool:
        """Whether an entry is an edited listing that came from a file, and that the user has not agreed to run."""
        source = self.history.entries[entry].source
        return source is not None and source not in self.trusted

    def trust_edits(self) -> None:
        self.trusted |= {entry.source for entry in self.history.entries[:] if entry.source is not None}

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
            lost = [] if given else [name for name, value in stored.items() if USERS_OBJECT in repr(value)]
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


def _carried(history: History, space: SearchSpace) -> list[Candidate]:
    leaders = (history.entries[entry] for entry in ranking.leaders(history.rows))
    members = (entry.candidate for entry in leaders if entry.source is None and entry.candidate in space)
    best = enumerate(islice(members, CARRIED_SCORED))
    return [candidate for place, candidate in best if place < CARRIED_UNSCORED or history.complete(candidate)]


def make_backend(backend: str | type[Backend], context: Context, settings: Mapping[str, Any]) -> Backend:
    return backends.create(backend, context, **settings) if isinstance(backend, str) else backend(context, **settings)
