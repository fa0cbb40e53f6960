"""The backends that ignore the scores: every candidate in order, or at random."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from gemmlab.errors import InputError, warn_caller
from gemmlab.search.backend import Context, Proposal
from gemmlab.search.planner import Planner


class Sweep(Planner):
    """Takes batches from one stream. A resumed search reads it again from the start, passing over what it has."""

    _stream: Iterator[Proposal] | None = None

    @abstractmethod
    def stream(self) -> Iterator[Proposal]: ...

    def plan(self) -> list[Proposal]:
        self._stream = self._stream or self.stream()
        return list(itertools.islice(self.history.unseen(self._stream), self._settings["batch"]))

    def reset(self) -> None:
        self._stream = None


class Random(Sweep):
    """The baseline that every other search must beat."""

    name = "random"

    def stream(self) -> Iterator[Proposal]:
        return self.random_proposals(self.context.seed)


class Exhaustive(Sweep):
    """The whole valid space in Tensile's order, or the candidates of a pool, which need not be in the lists."""

    name = "exhaustive"

    def check(self, settings: Mapping[str, Any], context: Context) -> None:
        pool = settings["pool"]
        if pool is None or pool == self._settings["pool"]:
            return
        refused = [broken for broken in map(context.space.rejections, pool) if broken]
        if refused:
            reason = "; ".join(f"{rule}: {sentence}" for rule, sentence in refused[0].items())
            if len(refused) == len(pool):
                raise InputError(f"None of the pool's {len(pool)} candidates is valid here. The first breaks {reason}.")
            message = f"{len(refused)} of the pool's {len(pool)} candidates are not valid here and are left out."
            warn_caller(f"{message} The first breaks {reason}.")

    def stream(self) -> Iterator[Proposal]:
        space, pool = self.context.space, self._settings["pool"]
        if pool is not None:
            return (Proposal(candidate, "pool") for candidate in pool if space.is_valid(candidate))
        space.sample(1)  # refuses a space with no valid candidate, with the reasons
        return (Proposal(candidate, "enumerated") for candidate in space)
