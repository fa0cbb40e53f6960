"""Build-only mode: write and assemble kernels, and run none."""

from collections.abc import Iterator
from itertools import islice

from gemmlab.errors import InputError
from gemmlab.search.backend import Outcome
from gemmlab.search.space import Candidate
from gemmlab.studies.history import History
from gemmlab.studies.measuring import row_of
from gemmlab.studies.session import Session
from gemmlab.studies.setup import make_backend
from gemmlab.targets.base import Job

_MOST_BUILT = 100_000
_AT_ONCE = 64  # candidates


def build(session: Session, budget: int | None) -> History:
    """A history of its own, with an untimed or failed row for each kernel."""
    with session.changing():
        target, facts = session.setup.target, session.setup.facts
        built = History(facts | {"devices": facts["devices"][:1]})
        candidates = islice(_candidates(session, budget), budget)
        while chunk := list(islice(candidates, _AT_ONCE)):
            entries = [built.enter(candidate, target.solution(candidate)) for candidate in chunk]
            jobs = {
                (entry, task): Job(problem, candidate)
                for entry, candidate in zip(entries, chunk, strict=True)
                for task, problem in zip(built.active, built.problems, strict=True)
                if not target.rejections(problem, candidate)
            }
            results = zip(jobs, target.build(list(jobs.values())), strict=True)
            built.rows += [row_of(entry, task, None, result) for (entry, task), result in results]
        return built


def _candidates(session: Session, budget: int | None) -> Iterator[Candidate]:
    """What the exhaustive backend would measure."""
    context = session.search().context
    pool = session.search().backend.settings().get("pool")
    if budget is None and not pool and context.space.census(limit=2000).valid > _MOST_BUILT:
        raise InputError(f"The space has over {_MOST_BUILT:,} kernels. Narrow it, or give a budget.")
    backend = make_backend("exhaustive", context, {"pool": pool})
    while proposals := backend.propose():
        yield from (proposal.candidate for proposal in proposals)
        backend.tell([Outcome(proposal.candidate, (None,) * len(context.tasks)) for proposal in proposals])
