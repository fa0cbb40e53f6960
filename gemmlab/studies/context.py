"""What a backend is told about a GEMM target, in terms that know nothing of GEMM."""

import math
import zlib
from collections.abc import Hashable, Sequence
from itertools import zip_longest

from gemmlab.errors import InputError, unknown
from gemmlab.formats.tensile_names import PARAMETERS
from gemmlab.problem import ELEMENT_BYTES, Problem
from gemmlab.search.backend import Context
from gemmlab.search.space import Candidate, SearchSpace, key
from gemmlab.studies.history import Task
from gemmlab.targets.base import Target
from gemmlab.targets.written import rejections_on_all


def coordinates(task: Task, devices: Sequence[str]) -> list[float]:
    """A task's place among tasks. One unit is a doubling of a size, or another type, transpose or device."""
    problem = task.problem
    sizes = [math.log2(max(size, 1)) for size in (problem.m, problem.n, problem.k, problem.batch)]
    # The code of a type must not depend on the study, so that one study can start another.
    types = list(ELEMENT_BYTES)
    dtype = types.index(problem.dtype) if problem.dtype in types else 4 + zlib.crc32(problem.dtype.encode()) % 8
    device = [float(task.device == other) for other in devices[1:]]
    return [*sizes, float(dtype), *(float(letter != "N") for letter in problem.trans), *device]


def on_target(space: SearchSpace, target: Target, problems: Sequence[Problem]) -> SearchSpace:
    """The space with the target's rules added: a candidate must suit at least one problem."""
    check_names(list(space.genes.values), target)
    if not _overrides(target, "rejections"):
        return space

    def rules(candidate: Candidate) -> dict[str, str]:
        own = space.rules(candidate) if space.rules else None
        return dict(own or rejections_on_all(target, problems, candidate))

    return space.replace(rules=rules)


def check_names(names: Sequence[str], target: Target) -> None:
    known = target.parameters()
    for name in names:
        if known is not None and name not in known:
            hint = "\n`gemmlab tune FILE.yaml` runs a Tensile config without what the target lacks."
            raise InputError(unknown(f"{target.name} parameter", name, known) + hint * (name in PARAMETERS))


def make_context(space: SearchSpace, target: Target, tasks: Sequence[Task], seed: int) -> Context:
    """`space` already has the target's rules. Raises InputError, with each rule's count, if nothing in it is valid."""
    problems = list(dict.fromkeys(task.problem for task in tasks))
    devices = list(dict.fromkeys(task.device for task in tasks))

    def identity(candidate: Candidate) -> Hashable:
        return tuple(None if target.rejections(p, candidate) else target.identity(p, candidate) for p in problems)

    def estimate(candidate: Candidate) -> list[float | None]:
        scores = {p: None if target.rejections(p, candidate) else target.estimate(p, candidate) for p in problems}
        return [scores[task.problem] for task in tasks]

    has_model = any(score is not None for score in estimate(space.sample(1)[0]))
    return Context(
        space,
        seed,
        tasks=[coordinates(task, devices) for task in tasks],
        identity=identity if _overrides(target, "identity") else None,
        estimate=estimate if has_model else None,
        starts=_starts(space, target, problems),
        batch=target.batch,
    )


def _starts(space: SearchSpace, target: Target, problems: Sequence[Problem]) -> list[Candidate]:
    """Each problem's best start, then each one's second, and so on, cut down to the parameters of the space."""
    starts = [start for rank in zip_longest(*map(target.starts, problems)) for start in rank if start is not None]
    cut = [{name: start[name] for name in space.genes.values if name in start} for start in starts]
    return list({key(start): start for start in cut}.values())


def _overrides(target: Target, method: str) -> bool:
    return getattr(getattr(target, method), "__func__", None) is not getattr(Target, method)
