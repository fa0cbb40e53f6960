"""The loop of a study: propose a generation, measure it, record it, and tell the backend.

A backend always proposes a whole generation, and hears of it once all of it is measured. A budget, a time limit
or a kill only leaves the last generation unfinished, so none of them changes what is proposed.
"""

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any

from gemmlab.checks import checked_line
from gemmlab.errors import InputError, MachineError, StudyError
from gemmlab.gemm.problem import Problem
from gemmlab.search.backend import Backend, Proposal
from gemmlab.search.genes import key
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.study import backend as backends
from gemmlab.study import ranking
from gemmlab.study.evaluator import Evaluator, Limits
from gemmlab.study.history import Record, SearchState
from gemmlab.study.objects import Objects
from gemmlab.study.spec import StudySpec, storable
from gemmlab.study.storage import Store
from gemmlab.targets.base import Target
from gemmlab.targets.executors import Executor, executor_for

STALL = 100  # generations in a row with nothing new, after which a backend has nothing more to say
# When the problems change, this many leaders join the next generation: more, if they need no new measurement.
CARRIED_UNSCORED, CARRIED_SCORED = 6, 64


class Runner:
    """All that changes a study. Any thread may read `record` meanwhile."""

    record: Record
    _backend: Backend | None
    _evaluator: Evaluator | None

    def __init__(
        self, record: Record, objects: Objects, store: Store | None, client: Any, executor: Executor | None = None
    ) -> None:
        self.objects, self.store, self.client, self.executor = objects, store, client, executor
        self.offered: dict[str, Any] = {}  # settings given on reopening, which take effect with the first change
        self.trusted: set[str] = set()  # the edited listings that may run
        self._busy, self._building = threading.Lock(), threading.Lock()
        self._reading = threading.Lock()  # a refresh is waited for, where a run is not
        self._adopt(record)

    @property
    def target(self) -> Target:
        return self.objects.target(self.record.spec)

    @property
    def busy(self) -> bool:
        return self._busy.locked()

    @property
    def job_seconds(self) -> float:
        return self._evaluator.job_seconds if self._evaluator else 0.0

    def step(self, limits: Limits) -> int | None:
        """The number of the generation that was worked on, or None if the search is over."""
        with self.changing():
            stepped = self._generation(limits)
            self._update(stopped="finished" if not stepped else "stop" if self.record.pending else None)
            return len(self.record.history.generations) - 1 if stepped else None

    def run(self, limits: Limits) -> None:
        try:
            with self.changing():
                self.evaluator()
                self._update(stopped="stop")  # what the file says if the run is killed
                stopped = self._search(limits)
                self._update(stopped=stopped)
                self._confirm(limits)
        finally:
            self.close()

    def confirm(self, limits: Limits) -> None:
        with self.changing():
            self._confirm(limits)

    def _generation(self, limits: Limits) -> bool:
        """Work on the unfinished generation, or else on a new one. False when the search is over."""
        backend, evaluator, (spec, state, history) = self.backend(), self.evaluator(), self.record
        if not self.record.pending:
            injected = [Proposal(candidate, "injected") for candidate in state.injected]
            carried = [Proposal(candidate, "carried over") for candidate in state.carried]
            proposals = [*injected, *carried, *backend.propose()]
            proposed = self._changed(**backends.snapshot(backend), injected=(), carried=())
            if proposals:
                history.propose(proposals)
            self.record = proposed
            if not proposals:
                return False
        self.save()
        number = len(history.generations) - 1
        candidates = [proposal.candidate for proposal in history.proposals(number)]
        evaluator.measure(evaluator.within_budget(candidates, limits), number, limits)
        if len(outcomes := history.outcomes(number, spec.active)) == len(candidates):
            if outcomes:
                backend.tell(outcomes)
            self._update(**backends.snapshot(backend), told=number + 1)
        return True

    def _search(self, limits: Limits) -> str:
        """Step until a limit is met, and say which."""
        evaluator, history, stalled = self.evaluator(), self.record.history, 0
        proposed: set[Hashable] = set()  # after a reset, a backend may propose much that has been measured before
        while stalled < STALL:
            # Candidates that are carried over to a new problem have been paid for.
            if limits.spent(history.measured) and not self.record.pending and not self.record.state.carried:
                return "budget"
            if evaluator.out_of_time(limits):
                return "stop" if limits.stopped else "seconds"
            before = len(history.rows), len(proposed)
            if not self._generation(limits):
                break
            if self.record.pending and not evaluator.out_of_time(limits):
                return "budget"
            proposed.update(key(proposal.candidate) for proposal in history.proposals(-1))
            stalled = stalled + 1 if (len(history.rows), len(proposed)) == before else 0
        return "finished"

    def _confirm(self, limits: Limits) -> None:
        if limits.stopped:
            return
        backend = self.backend()
        if self.record.pending and type(backend).champions is not Backend.champions:
            backend = backends.restored(self.record, self.objects, unfinished=True)  # it must hear of every score
        found = map(self.record.history.find, backend.champions())
        self._update(champions=list(dict.fromkeys(entry for entry in found if entry is not None)))
        if self.target.noisy:
            self.evaluator().confirm(self.record.state.champions, limits)

    def inject(self, candidate: Candidate) -> None:
        with self.changing():
            candidate, (spec, _, history) = self.backend().context.space.member(candidate), self.record
            if (entry := history.find(candidate)) is not None and not history.lacking(entry, spec.active):
                raise InputError(f"That candidate is already measured, as {history.entries[entry].solution!r}.")
            self._queue(candidate)
            self._update(stopped=None)

    def measure(self, candidate: Candidate, source: str | None, name: str | None, only: Problem | None) -> int:
        """The entry that was measured. The backend hears of a candidate of its space with the next generation."""
        with self.changing():
            evaluator, (spec, state, history), generation = self.evaluator(), self.record, None
            if only is not None and (source is None or only not in spec.problems):
                raise InputError("problem= is the one of study.problems that the listing in source= was written for.")
            problem = backends.suited_problem(candidate, self.target, [only] if only else spec.problems)
            if source is None and name is None:
                if not history.scored(history.find(candidate)) and candidate in self.backend().context.space:
                    self._queue(candidate)
                    generation = state.told
                entry = evaluator.entry(candidate)
            else:
                entry = self._edit(problem, candidate, source, name)
                if only:
                    evaluator.skip_others(entry, only)
            evaluator.measure([entry], generation, Limits(), cut=False)
            return entry

    def _queue(self, candidate: Candidate) -> None:
        """Put a candidate at the head of the generation that is measured next."""
        _, state, history = self.record
        if self.record.pending:
            history.amend([Proposal(candidate, "injected"), *history.proposals(-1)])
        elif key(candidate) not in map(key, state.injected):
            self._update(injected=[*state.injected, candidate])

    def _edit(self, problem: Problem, candidate: Candidate, source: Any, name: Any) -> int:
        """The entry for a user's edit of a candidate's listing."""
        history = self.record.history
        if not isinstance(source, str) or not source.strip():
            raise InputError("A custom kernel needs source=, the text of your edited listing.")
        if name is None:
            name = next(name for n in count(1) if history.named(name := f"custom{n}") is None)
        name = checked_line("A custom kernel's name", name)
        # Refused by a target that has no listings, which would otherwise time the candidate under the user's name.
        self.target.kernel(problem, candidate)
        self.trusted.add(source)  # whoever passes a listing means it to run
        if (entry := history.named(name)) is None:
            return history.enter(candidate, name, source)
        if history.entries[entry][1:] != (candidate, source):
            raise InputError(f"The study already has another solution named {name!r}. Choose a new name.")
        return entry

    def configure(self, settings: dict[str, Any]) -> None:
        with self.changing():
            (backend := self.backend()).configure(**settings)
            self.objects.given_settings.append(settings)
            self._update(self.record.spec.with_settings(settings), **backends.snapshot(backend))

    def offer(self, settings: dict[str, Any]) -> None:
        """Settings that the study has had before only bring back the user's objects. New ones are a change."""
        self.offered = {}
        if settings:
            self.objects.given_settings.append(settings)
            if storable(settings) not in self.record.spec.settings:
                record = self._changed(self.record.spec.with_settings(settings))
                self._backend, self.record = backends.restored(record, self.objects), record

    def set_space(self, space: SearchSpace) -> None:
        """Carry on in another space. Proposals that fall outside it are dropped, unless already measured."""
        with self.changing():
            backend, (spec, state, history) = self.backend(), self.record
            context = backends.context_for(spec, space, self.target)

            def stays(candidate: Candidate) -> bool:
                return candidate in context.space or bool(history.scored(history.find(candidate)))

            backend.retarget(context)
            backend.context = context  # a user's backend need not keep it
            if self.record.pending:
                history.amend([proposal for proposal in history.proposals(-1) if stays(proposal.candidate)])
            self.objects.given_space = space
            self._update(
                spec.with_space(space),
                **backends.snapshot(backend),
                injected=list(filter(stays, state.injected)),
                carried=[candidate for candidate in state.carried if candidate in context.space],
                stopped=None,
            )

    def set_problems(self, problems: Sequence[Problem]) -> None:
        """The backend begins again, from the leaders so far. A change that is refused leaves all as it was."""
        with self.changing():
            old, state, history = self.record
            if set(problems) == set(old.problems):
                return
            spec, space = backends.for_problems(old, self.objects, problems)
            leaders = (history.entries[entry] for entry in ranking.leaders(history.rows))
            members = (entry.candidate for entry in leaders if entry.source is None and entry.candidate in space)
            carried = [
                candidate
                for place, candidate in zip(range(CARRIED_SCORED), members, strict=False)
                if place < CARRIED_UNSCORED or not history.lacking(history.find(candidate), spec.active)
            ]
            injected = [candidate for candidate in state.injected if candidate in space]
            self._begin_again(spec, injected, carried)

    def reset(self) -> None:
        with self.changing():
            self._begin_again(self.record.spec, (), ())

    def _begin_again(self, spec: StudySpec, injected: Sequence[Candidate], carried: Sequence[Candidate]) -> None:
        first = len(self.record.history.generations)
        self._backend = self._evaluator = None
        self.record = Record(spec, SearchState(first, first, injected, carried), self.record.history)

    def backend(self) -> Backend:
        """It is built from the record whenever it is needed, so dropping it after an interruption loses nothing."""
        with self._building:  # a thread that only reads must not replace the one that is being stepped
            if self._backend is None:
                self._backend = backends.restored(self.record, self.objects)
            return self._backend

    def evaluator(self) -> Evaluator:
        """Refused unless the devices at hand are those of the study."""
        if self._evaluator is None:
            spec, target = self.record.spec, self.target
            self.executor = self.executor or executor_for(target, self.client)
            self.executor.require()
            spec.require_devices(self.executor.devices(), target.basis, self.store.path if self.store else None)
            self._evaluator = Evaluator(spec, self.record.history, target, self.executor, self.trusted, self.save)
        return self._evaluator

    def save(self) -> None:
        if self.store:
            self.store.save(self.record)

    def save_as(self, store: Store, *, overwrite: bool) -> None:
        """Write the whole study to a file, and go on writing there."""
        if self.store and store.path == self.store.path and not (overwrite and self.store.behind):
            with self.changing():  # it saves on the way out
                return
        with self._alone():
            with suppress(StudyError):  # the old file may be the very trouble
                self._catch_up()
            store.create(self.record, overwrite=overwrite)
            self.store = store

    def refresh(self) -> bool:
        with self._reading:
            return not (self.busy or (self.store and self.store.behind)) and self._catch_up()

    def close(self) -> None:
        if self.executor and not self.busy:
            self.executor.close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Be the only thread and the only process that changes the study, and save on the way out."""
        with self._alone(), self.store.writing() if self.store else ExitStack():
            self._catch_up()
            try:
                self.offer(self.offered)
                yield
            except BaseException as error:
                self._backend = None  # it may have been cut short halfway through a call
                with suppress(StudyError):
                    self.save()
                if isinstance(error, MachineError):
                    error.args = (f"{error} The run stopped there and blamed no candidate. Run again to go on.",)
                raise
            self.save()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._reading:
            if not self._busy.acquire(blocking=False):
                raise StudyError("The study is running. Stop it, or wait for the step to end, and then change it.")
        try:
            yield
        finally:
            self._busy.release()

    def _catch_up(self) -> bool:
        newer = self.store.newer(self.record) if self.store else None
        if newer:
            self._adopt(newer)
        return newer is not None

    def _adopt(self, record: Record) -> None:
        spec, _, history = record
        if history.rows and spec.basis == "measured":
            history.mark_impossible([self.objects.ceiling(spec, task) for task in spec.tasks])
        self._backend = self._evaluator = None
        self.record = record

    def _changed(self, spec: StudySpec | None = None, **state: Any) -> Record:
        return Record(spec or self.record.spec, replace(self.record.state, **state), self.record.history)

    def _update(self, spec: StudySpec | None = None, **state: Any) -> None:
        self.record = self._changed(spec, **state)
