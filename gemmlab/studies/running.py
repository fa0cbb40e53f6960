"""What a study does: step, run, confirm, and measure on demand."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from gemmlab.checks import checked_line
from gemmlab.errors import InputError, unknown
from gemmlab.search.genes import freeze, key, plain
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.studies.confirming import confirm
from gemmlab.studies.context import check_names
from gemmlab.studies.limits import Limits
from gemmlab.studies.progress import progress_bar
from gemmlab.studies.session import Session

_STALL = 100  # generations in a row with nothing new, after which a backend has nothing more to say


def step(session: Session, limits: Limits) -> int | None:
    """The number of the generation that was worked on, or None if the search is over."""
    with session.changing():
        history = session.setup.history
        stepped = _generation(session, limits)
        history.facts["stopped"] = "finished" if not stepped else "stop" if history.pending else None
        return len(history.generations) - 1 if stepped else None


def run(session: Session, limits: Limits, show: bool | None) -> None:
    try:
        with session.changing(), progress_bar(session.setup.history, limits, show) as redraw:

            def watch() -> None:
                redraw()
                if limits.watch:
                    limits.watch()

            session.bench()
            facts = session.setup.facts
            facts["stopped"] = "stop"  # what the file says if the run is killed
            facts["stopped"] = _search(session, replace(limits, watch=watch))
            _conclude(session, limits)
    finally:
        session.close()


def conclude(session: Session, limits: Limits) -> None:
    with session.changing():
        _conclude(session, limits)


def inject(session: Session, candidate: Candidate) -> None:
    with session.changing():
        search, history = session.search(), session.setup.history
        candidate = _member(_as_candidate(candidate), search.context.space)
        if (entry := history.find(candidate)) is not None and not history.lacking(entry):
            raise InputError(f"That candidate is already measured, as {history.entries[entry].solution!r}.")
        search.inject(candidate)
        history.facts["stopped"] = None


def measure_one(session: Session, candidate: Candidate, source: str | None, name: str | None) -> int:
    """The entry that was measured. The backend hears of a candidate of its space with the next generation."""
    candidate = _as_candidate(candidate)
    with session.changing():
        bench, history, generation = session.bench(), session.setup.history, None
        check_names(list(candidate), bench.target)
        broken = [bench.target.rejections(problem, candidate) for problem in history.problems]
        if all(broken):
            raise InputError(f"The candidate suits no problem of this study. {_sentences(broken[0])}")
        if source is not None or name is not None:
            entry = _custom_entry(session, candidate, source, name)
        else:
            if not history.scored(history.find(candidate)) and candidate in session.search().context.space:
                session.search().inject(candidate)
                generation = history.facts["told"]
            entry = bench.entry(candidate)
        bench.measure([entry], generation, Limits(), cut=False)
        return entry


def _generation(session: Session, limits: Limits) -> bool:
    search, bench, history = session.search(), session.bench(), session.setup.history
    if not search.open_generation():
        return False
    session.save()
    number = len(history.generations) - 1
    bench.measure(bench.within_budget((p.candidate for p in history.proposals(number)), limits), number, limits)
    search.close_generation()
    return True


def _search(session: Session, limits: Limits) -> str:
    """Step until a limit is met, and say which."""
    bench, history, stalled = session.bench(), session.setup.history, 0
    proposed: set[Hashable] = set()  # after a reset, a backend may propose much that has been measured before
    while stalled < _STALL:
        # Candidates that are carried over to a new problem have been paid for.
        if limits.spent(history.measured) and not history.pending and not history.facts["carried"]:
            return "budget"
        if bench.out_of_time(limits):
            return "stop" if limits.stopped else "seconds"
        progress = len(history.rows), len(proposed)
        if not _generation(session, limits):
            break
        if history.pending and not bench.out_of_time(limits):
            return "budget"
        proposed.update(key(proposal.candidate) for proposal in history.proposals(-1))
        stalled = stalled + 1 if (len(history.rows), len(proposed)) == progress else 0
    return "finished"


def _conclude(session: Session, limits: Limits) -> None:
    if limits.stopped:
        return
    champions = session.setup.facts["champions"] = session.search().champions()
    if session.setup.target.noisy:
        confirm(session.bench(), champions, limits)


def _custom_entry(session: Session, candidate: Candidate, source: Any, name: Any) -> int:
    history = session.setup.history
    if not isinstance(source, str) or not source.strip():
        raise InputError("A custom kernel needs source=, the text of your edited listing.")
    if name is None:
        name = next(name for n in count(1) if history.named(name := f"custom{n}") is None)
    name = checked_line("A custom kernel's name", name)
    # Refused by a target that has no listings, which would otherwise time the candidate under the user's name.
    target = session.setup.target
    target.kernel(next(p for p in history.problems if not target.rejections(p, candidate)), candidate)
    session.setup.trusted.add(source)  # whoever passes a listing means it to run
    if (entry := history.named(name)) is None:
        return history.enter(candidate, name, source)
    if history.entries[entry][1:] != (candidate, source):
        raise InputError(f"The study already has another solution named {name!r}. Choose a new name.")
    return entry


def _as_candidate(candidate: Any) -> Candidate:
    if not isinstance(candidate, Mapping):
        raise InputError(f"A candidate is a dict of parameter values, got {candidate!r}.")
    # A space of one checks the names and the values.
    return plain(SearchSpace({name: [value] for name, value in candidate.items()}).sample(1)[0], "candidate")


def _member(candidate: Candidate, space: SearchSpace) -> Candidate:
    """The candidate as the space spells it. A parameter that has one value may be left out."""
    values = space.genes.values
    candidate = {name: listed[0] for name, listed in space.parameters.items() if len(values[name]) == 1} | candidate
    for name, value in candidate.items():
        if name not in values:
            raise InputError(unknown("parameter", name, values))
        if freeze(value) not in map(freeze, values[name]):
            raise InputError(f"{name}={value!r} is outside the space, which has {values[name]}. Widen it first.")
    if (genome := space.genes.encode(candidate)) is None:
        missing = [name for name in space.parameters if name not in candidate]
        cause = f"it lacks {', '.join(missing)}" if missing else "it matches no alternative of a group"
        raise InputError(f"The candidate is not in the space: {cause}.")
    candidate = space.genes.decode(genome)
    if broken := space.rejections(candidate):
        raise InputError(f"The candidate is not valid. {_sentences(broken)}")
    return candidate


def _sentences(broken: Mapping[str, str]) -> str:
    return " ".join(f"{rule}: {sentence.rstrip('.')}." for rule, sentence in broken.items())
