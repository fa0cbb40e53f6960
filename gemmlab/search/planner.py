"""What our backends share: a generation is planned whole, then handed out until all of it has been measured."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

from gemmlab.checks import optional, whole
from gemmlab.search import settings as declared
from gemmlab.search.backend import Backend, Context, Outcome, Proposal
from gemmlab.search.genes import key
from gemmlab.search.observations import Observations

REPEATS = 20_000  # valid draws in a row, all measured already, after which a large space counts as used up


class Planner(Backend):
    """A limit only cuts the plan short, and the rest comes next. So one long run equals several short ones."""

    name: str

    def __init__(self, context: Context, /, **settings: Any) -> None:
        self.history = Observations(context)
        self._settings = declared.defaults(self.name)
        self._waiting: list[Proposal] = []
        super().__init__(context, **settings)

    @abstractmethod
    def plan(self) -> list[Proposal]:
        """The next generation, whole."""

    def check(self, settings: Mapping[str, Any], context: Context) -> None:
        """Refuse or warn about settings that do not suit the context."""

    def reset(self) -> None:
        """Forget whatever was worked out from the old settings or the old space."""

    def propose(self, limit: int | None = None) -> list[Proposal]:
        if optional(whole(0))("limit", limit) == 0:
            return []
        self._waiting = list(self.history.unseen(self._waiting))
        if not self._waiting:
            try:
                self._waiting = self.plan()
            except BaseException:  # after Ctrl-C, a half-read stream of candidates must start again
                self.reset()
                raise
        return self._waiting[:limit]

    def tell(self, outcomes: Sequence[Outcome]) -> None:
        self.history.add(outcomes)
        if self._waiting:
            told = {key(outcome.candidate) for outcome in outcomes}
            self._waiting = [proposal for proposal in self._waiting if key(proposal.candidate) not in told]

    def configure(self, /, **settings: Any) -> None:
        merged = declared.changed(self.name, self._settings, settings)
        self.check(merged, self.context)
        if merged != self._settings:
            self._settings, self._waiting = merged, []
        self.reset()

    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._settings)

    def retarget(self, context: Context) -> None:
        self.context, self.history = context, Observations(context, self.history.outcomes)
        self._waiting = [proposal for proposal in self._waiting if self._admits(proposal)]
        self.reset()

    def state(self) -> dict[str, Any]:
        return {"backend": self.name, "told": len(self.history), "waiting": [dict(vars(p)) for p in self._waiting]}

    def restore(self, generations: Sequence[Sequence[Outcome]], state: Mapping[str, Any]) -> None:
        self.history, self._waiting = Observations(self.context), []
        self.reset()
        ours = state.get("backend") == self.name  # a study may have changed its backend
        later = []
        for outcomes in generations:
            if ours and len(self.history) >= state["told"]:
                later.append(outcomes)
            else:
                self.history.add(outcomes)
        if ours:
            self.load(state)
        for outcomes in later:
            self.tell(outcomes)

    def load(self, state: Mapping[str, Any]) -> None:
        """Take back what `state` gave, once the history is as it was then."""
        waiting = (
            Proposal(**stored | {"parents": tuple(stored["parents"]), "mutated": tuple(stored["mutated"])})
            for stored in state["waiting"]
        )
        self._waiting = list(filter(self._admits, waiting))

    def rng(self, purpose: str) -> Random:
        """A stream that depends only on the seed and how much has been measured, so that it needs no saving."""
        seed = self._settings.get("seed")
        return Random(f"{self.context.seed if seed is None else seed} {purpose} {len(self.history)}")

    def random_proposals(self, seed: int | str) -> Iterator[Proposal]:
        """Valid candidates at random. Repeats are among them, until a long run of those ends the stream."""
        repeats = 0
        for candidate in self.context.space.shuffled(seed):
            if self.history.is_new(candidate):
                repeats = 0
            elif self.history.row(candidate) is None:  # another candidate was the same experiment
                repeats += 1
            if repeats > REPEATS and not self.context.space.is_small:
                return
            yield Proposal(candidate, "random")

    def _admits(self, proposal: Proposal) -> bool:
        if proposal.origin == "pool":
            return self.context.space.is_valid(proposal.candidate)
        return proposal.candidate in self.context.space
