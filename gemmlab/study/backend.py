"""A study's backend: what it is told about the target, in terms that know nothing of GEMM, and its saved state."""

import copy
import json
import math
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, unknown
from gemmlab.formats.tensile.names import PARAMETERS
from gemmlab.gemm.problem import Problem
from gemmlab.search import registry
from gemmlab.search.backend import Backend, Context, Outcome
from gemmlab.search.genes import distinct, plain
from gemmlab.search.space import Candidate, SearchSpace, sentences
from gemmlab.study.history import Record
from gemmlab.study.objects import Objects
from gemmlab.study.spec import StudySpec, Task
from gemmlab.targets.base import Target
from gemmlab.targets.rules import TargetRules

MOST_ENUMERATED = 100_000


def coordinates(task: Task, devices: Sequence[str]) -> list[float]:
    """A task's place among tasks. One unit is a doubling of a size, or another type, transpose or device."""
    problem = task.problem
    sizes = [math.log2(max(size, 1)) for size in (problem.m, problem.n, problem.k, problem.batch)]
    # The code of a type must not depend on the study, so that one study can start another.
    types = ["f64", "f32", "f16", "bf16"]  # stored studies hold these codes, so a new type is not added here
    dtype = types.index(problem.dtype) if problem.dtype in types else 4 + zlib.crc32(problem.dtype.encode()) % 8
    device = [float(task.device == other) for other in devices[1:]]
    return [*sizes, float(dtype), *(float(letter != "N") for letter in problem.trans), *device]


def on_target(space: SearchSpace, target: Target, problems: Sequence[Problem]) -> SearchSpace:
    """The space with the target's rules added: a candidate must suit at least one problem."""
    check_names(list(space.genes.values), target)
    own, targets = space.rules, TargetRules(target, problems)
    return space.replace(rules=targets if own is None else lambda candidate: dict(own(candidate) or targets(candidate)))


def for_problems(spec: StudySpec, objects: Objects, problems: Sequence[Problem]) -> tuple[StudySpec, SearchSpace]:
    """The spec and the valid space for other problems. A space that is still the target's own follows them."""
    target = objects.target(spec)
    for problem in problems:
        target.require(problem)
    changed = spec.with_problems(problems)
    if spec.functions.get("rules") == "target" and spec.spaces[-1] == target.space(spec.problems).to_dict():
        changed = replace(changed, spaces=[*spec.spaces, target.space(problems).to_dict()])
    space = on_target(objects.whole_space(changed), target, problems)
    space.sample(1)  # refuses problems that no candidate suits
    return changed, space


def suited_problem(candidate: Candidate, target: Target, problems: Sequence[Problem]) -> Problem:
    """The first on which the candidate is valid."""
    check_names(list(candidate), target)
    for problem in problems:
        if not target.rejections(problem, candidate):
            return problem
    broken = sentences(target.rejections(problems[0], candidate))
    raise InputError(f"The candidate suits no problem of this study. {broken}")


def check_names(names: Sequence[str], target: Target) -> None:
    known = target.parameters()
    for name in names:
        if known is not None and name not in known:
            message = unknown(f"{target.name} parameter", name, known)
            if name in PARAMETERS:
                message += "\n`gemmlab tune FILE.yaml` runs a Tensile config without what the target lacks."
            raise InputError(message)


def context_for(spec: StudySpec, space: SearchSpace, target: Target) -> Context:
    """Raises InputError, with each rule's count, if nothing in the space is valid."""
    problems, tasks = spec.problems, [spec.tasks[task] for task in spec.active]
    space = on_target(space, target, problems)

    def identity(candidate: Candidate) -> tuple[Hashable, ...]:
        return tuple(None if target.rejections(p, candidate) else target.identity(p, candidate) for p in problems)

    def estimate(candidate: Candidate) -> list[float | None]:
        scores = {p: None if target.rejections(p, candidate) else target.estimate(p, candidate) for p in problems}
        return [scores[task.problem] for task in tasks]

    example = space.sample(1)[0]
    return Context(
        space,
        spec.seed,
        tasks=[coordinates(task, spec.devices) for task in tasks] or [[]],  # a config's block may have no sizes
        identity=identity if any(each is not None for each in identity(example)) else None,
        estimate=estimate if any(score is not None for score in estimate(example)) else None,
        starts=_Starts(space, target, problems),
        batch=target.batch,
    )


def restored(record: Record, objects: Objects, *, unfinished: bool = False) -> Backend:
    """A new backend that has heard of every finished generation of the present search, or of the last one too."""
    spec, state, history = record
    context = context_for(spec, objects.whole_space(spec), objects.target(spec))
    backend = objects.backend(spec, context)
    backend.context = context  # a user's backend need not keep it
    numbers = range(state.first, state.told + 1 if unfinished else state.told)
    told = [outcomes for number in numbers if (outcomes := history.outcomes(number, spec.active))]
    if state.backend is None:
        for outcomes in told:
            backend.tell(outcomes)
    elif len(history.generations) > state.first or state.backend:
        backend.restore(told, copy.deepcopy(state.backend))
    return backend


def snapshot(backend: Backend) -> dict[str, Any]:
    """The fields of a `SearchState` that are the backend's: its state, and its account of itself."""
    fields = {"backend": backend.state(), "log": backend.log(), "statistics": backend.statistics()}
    try:
        return json.loads(json.dumps(fields, default=lambda value: plain(value, "state")))
    except (TypeError, ValueError) as error:
        raise InputError(f"A backend's state must be JSON. {error}") from error


def enumerated(backend: Backend, budget: int | None) -> Iterator[Candidate]:
    """What the exhaustive backend would measure in this one's place."""
    context, pool = backend.context, backend.settings().get("pool")
    if budget is None and not pool and context.space.census(limit=2000).valid > MOST_ENUMERATED:
        raise InputError(f"The space has over {MOST_ENUMERATED:,} kernels. Narrow it, or give a budget.")
    exhaustive = registry.create("exhaustive", context, pool=pool)
    while proposals := exhaustive.propose():
        yield from (proposal.candidate for proposal in proposals)
        exhaustive.tell([Outcome(proposal.candidate, (None,) * len(context.tasks)) for proposal in proposals])


class _Starts(Sequence[Candidate]):
    """Each problem's best start, then each one's second, and so on, cut down to the parameters of the space.

    Ranking them takes a target a while for each problem, so that waits until a search asks for one.
    """

    def __init__(self, space: SearchSpace, target: Target, problems: Sequence[Problem]) -> None:
        self._space, self._target, self._problems = space, target, problems

    @cached_property
    def _all(self) -> list[Candidate]:
        ranks, names = zip_longest(*map(self._target.starts, self._problems)), self._space.genes.values
        starts = [start for rank in ranks for start in rank if start is not None]
        return distinct({name: start[name] for name in names if name in start} for start in starts)

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __len__(self) -> int:
        return len(self._all)
