"""A study's working parts, and the right to change it: one thread at a time, and one process for each file."""

import copy
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

from gemmlab.checks import checked_count
from gemmlab.errors import MachineError, StudyError, UnsupportedError
from gemmlab.problem import Problem
from gemmlab.search.backend import Backend
from gemmlab.search.space import SearchSpace
from gemmlab.store import Store, diverged
from gemmlab.studies import facts, locking
from gemmlab.studies.arguments import as_problems, as_space, as_target, backend_name
from gemmlab.studies.history import History
from gemmlab.studies.limits import Limits
from gemmlab.studies.local import Local
from gemmlab.studies.measuring import Bench
from gemmlab.studies.search import Search
from gemmlab.studies.settings import read_history, resolve
from gemmlab.studies.setup import Setup
from gemmlab.targets.base import Target
from gemmlab.targets.cluster import Cluster


class Session:
    def __init__(self, setup: Setup, store: Store | None, client: Any, site: Local | Cluster | None = None) -> None:
        self.setup, self.store, self.client = setup, store, client
        self.followers: list[weakref.WeakMethod[Callable[[], object]]] = []
        self.warned: set[str] = set()  # the kinds of notice that the user has been warned of
        self._site = site
        self._search: Search | None = None
        self._bench: Bench | None = None
        self._offered: dict[str, Any] = {}  # settings given on reopening, which take effect with the first change
        self._busy, self._building = threading.Lock(), threading.Lock()
        self._reading = threading.Lock()  # a refresh is waited for, where a run is not

    @classmethod
    def start(
        cls,
        problems: Problem | Iterable[Problem],
        target: Target | str,
        space: SearchSpace | None,
        backend: str | type[Backend] | None,
        seed: int | None,
        path: str | os.PathLike[str] | None,
        settings: Mapping[str, Any] | None,
        client: Any,
    ) -> Self:
        """Begin a study, or resume the one at `path`. Nothing is written until all of it has been accepted."""
        problems, named, target = as_problems(problems), isinstance(target, str), as_target(target)
        for problem in problems:
            target.require(problem)
        default, space = space is None, target.space(problems) if space is None else as_space(space)
        site = Local(target) if client is None else Cluster(target, client)
        devices, store = site.devices(), None if path is None else Store(path)
        # A cell that is run again must not lose sight of the run that it started before.
        follows = store is not None and locking.written_by_another_thread(store.path)
        with store.writing() if store and not follows else ExitStack():
            if store and (history := store.read()):
                facts.require_problems(history, problems, store.path)
                facts.require_devices(history, devices, target.basis, store.path)
                facts.require_space(history, space, store.path, default=default)
            else:
                history = History(facts.new_facts(problems, target, devices, space) | {"default_space": default})
            session = cls(Setup(history), store, client, site)
            session.setup.given_target, session.setup.given_space = target, space
            if set(problems) != set(history.problems):
                kept = ", ".join(map(str, history.problems))
                warnings.warn(f"This study's problems were changed, and it keeps the new ones: {kept}.", stacklevel=3)
            session._adopt(history)
            session._choose(backend, seed, resolve(settings, history.facts))
            session.search()
            if not follows:
                session.save()
        if named:  # nobody else holds this target, so nobody else would close it
            weakref.finalize(session, target.close)
        return session

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        target: Target | str | None,
        space: SearchSpace | None,
        backend: type[Backend] | None,
        settings: Mapping[str, Any] | None,
        client: Any,
    ) -> Self:
        store = Store(path)
        history = read_history(store)
        session = cls(Setup(history), store, client)
        if target is not None:
            target = session.setup.given_target = as_target(target)
            with suppress(UnsupportedError):  # it is checked again before anything is measured
                if client is None and history.facts["target"] is None:
                    facts.require_devices(history, [target.device], target.basis, store.path)
        if space is not None:
            facts.require_space(history, as_space(space), store.path)
            session.setup.given_space = space
        if backend is not None and backend_name(backend).startswith("class "):
            session.setup.given_backend = backend
        session._offered = resolve(settings, history.facts)
        session._adopt(history)
        return session

    def restarted(self, problems: Iterable[Problem] | None = None) -> Self:
        setup = copy.copy(self.setup)
        setup.given_target, setup.given_settings = self.setup.target, list(setup.given_settings)
        setup.history = History(setup.facts | facts.blank_search(0))
        if problems is not None:
            setup = setup.for_problems(as_problems(problems))
        setup.history = History(setup.facts | facts.problem_facts(setup.history.problems))
        session = type(self)(setup, None, self.client, self._site)
        session._offered = self._offered
        return session

    def followed(self, limits: Limits) -> Limits:
        """The limits, with the followers added to their `watch`."""

        def watch() -> None:
            for method in (limits.watch, *(follower() for follower in self.followers)):
                if method:
                    method()

        return replace(limits, watch=watch)

    @property
    def busy(self) -> bool:
        return self._busy.locked()

    @property
    def pace(self) -> float | None:
        return (self._bench and self._bench.job_seconds * len(self.setup.history.active)) or None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the right to change the study, and save on the way out, whatever happens."""
        with self._alone(), self.store.writing() if self.store else ExitStack():
            self._catch_up()
            try:
                self._offer(self._offered)
                yield
            except BaseException as error:
                self._search = None  # the backend may have been cut short halfway through a call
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

    def search(self) -> Search:
        with self._building:  # a thread that only reads must not replace the one that is being stepped
            if self._search is None:
                self._search = Search(self.setup)
            return self._search

    def bench(self) -> Bench:
        """Refused unless the devices at hand are those of the study."""
        history, target = self.setup.history, self.setup.target
        if self._site is None:
            self._site = Local(target) if self.client is None else Cluster(target, self.client)
        if self._bench is None:
            self._site.require()
            facts.require_devices(history, self._site.devices(), target.basis, self.store.path if self.store else None)
            self._bench = Bench(self.setup, self._site, self.store)
        return self._bench

    def save(self) -> None:
        if self.store:
            self.store.save(self.setup.history)

    def save_as(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        """Write the whole study to a file, and go on writing there."""
        store = Store(path)
        if self.store and store.path == self.store.path and not (overwrite and self.store.behind):
            with self.changing():  # it saves on the way out
                return
        with self._alone():
            with suppress(StudyError):  # the old file may be the very trouble
                self._catch_up()
            store.create(self.setup.history, overwrite=overwrite)
            self.store = store
            if self._bench:
                self._bench.store = store

    def edit_problems(self, problems: Sequence[Problem]) -> None:
        """The backend begins again, from the leaders so far. A change that is refused leaves all as it was."""
        with self.changing():
            if set(problems) != set(self.setup.history.problems):
                self._search = self._bench = None
                self.setup = self.setup.for_problems(problems)

    def reset(self) -> None:
        with self.changing():
            self._search = None
            self.setup.facts.update(facts.blank_search(len(self.setup.history.generations)))

    def configure(self, settings: Mapping[str, Any]) -> None:
        with self.changing():
            self.search().configure(resolve(settings, self.setup.facts))

    def edit_space(self, space: SearchSpace) -> None:
        with self.changing():
            self.search().retarget(as_space(space))
            self.setup.facts["stopped"] = None

    def refresh(self) -> bool:
        with self._reading:
            return not (self._busy.locked() or (self.store and self.store.behind)) and self._catch_up()

    def close(self) -> None:
        if self._site and not self._busy.locked():
            self._site.close()

    def _catch_up(self) -> bool:
        if not (self.store and self.store.changed()):
            return False
        if self.store.behind:
            raise diverged(self.store.path)
        history, old = read_history(self.store), self.setup.history
        facts.require_problems(history, old.problems, self.store.path)  # the file may have been replaced
        facts.require_devices(history, old.facts["devices"], old.facts["basis"], self.store.path)
        # Another run's file extends this history. Anything else is another study under the same name.
        if [row[:8] for row in history.rows[: len(old.rows)]] != [row[:8] for row in old.rows]:
            self.store.behind = True
            raise diverged(self.store.path)
        self._adopt(history)
        return True

    def _adopt(self, history: History) -> None:
        """Take a history that was read from the file."""
        setup = self.setup
        setup.history, self._search, self._bench = history, None, None
        if history.rows and history.facts["basis"] == "measured":
            history.mark_impossible([setup.ceiling(task) for task in range(len(history.tasks))])
        if len(history.facts["searched"]) > 1:
            setup.follow_problems()

    def _choose(self, backend: str | type[Backend] | None, seed: int | None, settings: dict[str, Any]) -> None:
        """What is not given stays as it was. Another backend or seed takes over what has been measured."""
        setup, history = self.setup, self.setup.history
        name = setup.facts["backend"] if backend is None else backend_name(backend)
        seed = setup.facts["seed"] if seed is None else checked_count("seed", seed)
        setup.given_backend = backend if isinstance(backend, type) else None
        begun = len(history.generations) > setup.facts["first"]
        if begun and (name, seed) != (setup.facts["backend"], setup.facts["seed"]):
            was = f"{setup.facts['backend']} with seed {setup.facts['seed']}"
            warnings.warn(f"This study began as {was}. It continues as {name} with seed {seed}.", stacklevel=4)
            setup.facts["state"] = None
        elif not begun:
            setup.facts["state"] = {}
        if name != setup.facts["backend"] or (settings and not history.generations):
            setup.facts["settings"] = [facts.storable(settings)]
        setup.facts.update(backend=name, seed=seed)
        self._offer(settings)

    def _offer(self, settings: dict[str, Any]) -> None:
        """Settings that the study has had before only bring back the user's objects. New ones are a change."""
        self._offered = {}
        if not settings:
            return
        known = self.setup.facts["settings"]
        if facts.storable(settings) in known:
            self.setup.given_settings.append(settings)
            return
        self.setup.add_settings(settings)
        self._search = None
        try:
            self.search()
        except BaseException:
            self.setup.facts["settings"] = known
            raise
