"""What a search strategy is: it proposes a generation and is told the scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gemmlab.search.space import Candidate, SearchSpace


@dataclass(frozen=True)
class Proposal:
    """A candidate and the story of where it came from."""

    candidate: Candidate
    origin: str = "random"  # for example random, start, child, pool, injected
    parents: tuple[Candidate, ...] = ()
    crossover: str | None = None  # the operator's name
    inherited: Mapping[str, int] = field(default_factory=dict)  # parameter -> index into `parents`
    mutated: tuple[str, ...] = ()  # parameters whose value is not the one that the crossover gave
    _: KW_ONLY
    replaced: Mapping[str, Any] = field(default_factory=dict)  # mutated parameter -> the value that the crossover gave


@dataclass(frozen=True)
class Outcome:
    """What a candidate scored. Each tuple has one entry per task."""

    candidate: Candidate
    scores: tuple[float | None, ...]  # higher is better; NaN where it failed, None where it does not apply
    costs: tuple[Mapping[str, float], ...] = ()


@dataclass(frozen=True)
class Context:
    """All that a backend knows about what it optimises. A task is one thing to score on, such as a problem size."""

    space: SearchSpace
    seed: int = 0
    tasks: Sequence[Sequence[float]] = ((),)  # each task's coordinates; near tasks behave alike
    identity: Callable[[Candidate], Hashable] | None = None  # equal for candidates that are the same experiment
    estimate: Callable[[Candidate], Sequence[float | None]] | None = None  # cheap modelled scores, None if invalid
    starts: Sequence[Candidate] = ()  # worth trying first, best first; some may lie outside the space
    batch: int = 1  # this many candidates take little longer to score together than one does


class Backend(ABC):
    """A search strategy.

    Proposals depend only on the context, the settings and the calls so far. `state` holds whatever
    the outcomes do not, so a new backend that is given both carries on exactly as this one would.
    """

    def __init__(self, context: Context, **settings: Any) -> None:
        self.context = context
        self.configure(**settings)

    @abstractmethod
    def propose(self, limit: int | None = None) -> list[Proposal]:
        """The next generation: at most `limit` valid candidates, none seen before. Empty when the search is over."""

    @abstractmethod
    def tell(self, outcomes: Sequence[Outcome]) -> None:
        """Take one generation's scores. It may include candidates that the user injected."""

    def configure(self, **settings: Any) -> None:
        """Change settings, between generations too. Bad settings raise InputError and change nothing."""

    def retarget(self, context: Context) -> None:
        """Carry on in an edited space. Earlier outcomes may now lie outside it."""
        self.context = context

    def state(self) -> dict[str, Any]:
        """A small JSON value for `restore`."""
        return {}

    def restore(self, generations: Sequence[Sequence[Outcome]], state: Mapping[str, Any]) -> None:
        """Resume from every generation told so far and the `state` taken most recently."""
        for outcomes in generations:
            self.tell(outcomes)

    def champions(self) -> list[Candidate]:
        """Candidates that the study must verify at the end, besides the fastest on each task."""
        return []

    def log(self) -> list[str]:
        """The search's own account of itself, one line to an entry."""
        return []

    def statistics(self) -> list[dict[str, float]]:
        """The figures behind the log, one dict to a finished generation."""
        return []

    def settings(self) -> dict[str, Any]:
        """Every setting now in force, defaults included, as `configure` takes them."""
        return {}
