"""A backend, kept in step with a history.

A backend always proposes a whole generation, and hears of it once all of it is measured. A budget, a time limit
or a kill only leaves the last generation unfinished, so none of them changes what is proposed.
"""

import copy
import json
from collections.abc import Sequence
from typing import Any

from gemmlab.errors import InputError
from gemmlab.search.backend import Backend, Context, Proposal
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate, SearchSpace, key
from gemmlab.studies.context import make_context, on_target
from gemmlab.studies.history import generation_text
from gemmlab.studies.setup import Setup


class Search:
    """Built from the history whenever one is needed, so dropping it after an interruption loses nothing."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.history = setup, setup.history
        self.context = self._context(setup.whole_space())
        self.backend = self._restored()

    def open_generation(self) -> bool:
        """Make sure that there is an unfinished generation. False when the search is over."""
        if self.history.pending:
            return True
        facts = self.history.facts
        carried = [Proposal(candidate, "carried over") for candidate in facts["carried"]]
        proposals = _distinct([*_injected(facts["injected"]), *carried, *self.backend.propose()])
        changes: dict[str, Any] = self._snapshot() | {"injected": [], "carried": []}
        if proposals:
            self.history.generations.append(generation_text(proposals))
        self.history.facts.update(changes)
        return bool(proposals)

    def close_generation(self) -> None:
        """Tell the backend the last generation's scores, if they are all in."""
        number = len(self.history.generations) - 1
        if all(self.history.complete(proposal.candidate) for proposal in self.history.proposals(number)):
            if outcomes := self.history.outcomes(number):
                self.backend.tell(outcomes)
            self.history.facts.update(self._snapshot(), told=number + 1)

    def inject(self, candidate: Candidate) -> None:
        """Put a candidate at the head of the generation that is measured next."""
        facts = self.history.facts
        if self.history.pending:
            self.history.generations[-1] = generation_text(
                _distinct([*_injected([candidate]), *self.history.proposals(-1)])
            )
        elif key(candidate) not in map(key, facts["injected"]):
            facts["injected"] = [*facts["injected"], candidate]

    def configure(self, settings: dict[str, Any]) -> None:
        self.backend.configure(**settings)
        self.setup.add_settings(settings)
        self.history.facts.update(self._snapshot())

    def retarget(self, space: SearchSpace) -> None:
        """Carry on in another space. Proposals that fall outside it are dropped, unless already measured."""
        context, history = self._context(space), self.history

        def stays(candidate: Candidate) -> bool:
            return candidate in context.space or bool(history.scored(history.find(candidate)))

        self.backend.retarget(context)
        self.context = context
        if history.pending:
            history.generations[-1] = generation_text(p for p in history.proposals(-1) if stays(p.candidate))
        injected = list(filter(stays, history.facts["injected"]))
        carried = [candidate for candidate in history.facts["carried"] if candidate in context.space]
        history.facts.update(self._snapshot(), injected=injected, carried=carried)
        self.setup.edit_space(space)

    def champions(self) -> list[int]:
        """The entries that the backend wants verified, in view of an unfinished generation too."""
        backend = self.backend
        if self.history.pending and type(backend).champions is not Backend.champions:
            backend = self._restored(unfinished=True)
        entries = map(self.history.find, backend.champions())
        return list(dict.fromkeys(entry for entry in entries if entry is not None))

    def _context(self, space: SearchSpace) -> Context:
        target, history = self.setup.target, self.history
        tasks = [history.tasks[task] for task in history.active]
        return make_context(on_target(space, target, history.problems), target, tasks, history.facts["seed"])

    def _restored(self, *, unfinished: bool = False) -> Backend:
        facts = self.history.facts
        backend = self.setup.backend(self.context)
        numbers = range(facts["first"], facts["told"] + unfinished)
        told = [outcomes for outcomes in map(self.history.outcomes, numbers) if outcomes]
        if facts["state"] is None:  # this backend takes over from another
            for outcomes in told:
                backend.tell(outcomes)
        elif len(self.history.generations) > facts["first"] or facts["state"]:
            backend.restore(told, copy.deepcopy(facts["state"]))
        return backend

    def _snapshot(self) -> dict[str, Any]:
        """The backend's state, and its account of itself for those who only read the study."""
        snapshot = {"state": self.backend.state(), "log": self.backend.log(), "statistics": self.backend.statistics()}
        try:
            return json.loads(json.dumps(snapshot, default=lambda value: plain(value, "state")))
        except (TypeError, ValueError) as error:
            raise InputError(f"A backend's state must be JSON. {error}") from error


def _injected(candidates: Sequence[Candidate]) -> list[Proposal]:
    return [Proposal(candidate, "injected") for candidate in candidates]


def _distinct(proposals: Sequence[Proposal]) -> list[Proposal]:
    first: dict[Any, Proposal] = {}
    for proposal in proposals:
        first.setdefault(key(proposal.candidate), proposal)
    return list(first.values())
