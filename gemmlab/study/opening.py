"""Starting, resuming and opening a study. Each checks the call against the file, and gives the study's runner."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from gemmlab.checks import checked_count
from gemmlab.errors import UnsupportedError
from gemmlab.files import PathLike
from gemmlab.formats.tensile.config import Config
from gemmlab.gemm.problem import Problem
from gemmlab.search.backend import Backend
from gemmlab.search.space import SearchSpace
from gemmlab.study import locking, messages
from gemmlab.study.backend import for_problems
from gemmlab.study.history import History, Record, SearchState
from gemmlab.study.loop import Runner
from gemmlab.study.objects import Objects, as_space, as_target, backend_name
from gemmlab.study.origin import warn_of_changes
from gemmlab.study.settings import resolve
from gemmlab.study.spec import StudySpec, storable
from gemmlab.study.storage import Store
from gemmlab.targets.base import Target
from gemmlab.targets.executors import executor_for


def start(
    problems: Sequence[Problem],
    target: Target,
    space: SearchSpace | None,
    *,
    backend: str | type[Backend] | None,
    seed: int | None,
    path: PathLike | None,
    settings: Mapping[str, Any] | None,
    client: Any = None,
    origin: Mapping[str, Any] | None = None,
) -> Runner:
    """A new study, or the one at `path` if that is for the same problems, devices and space."""
    for problem in problems:
        target.require(problem)
    default, space = space is None, target.space(problems) if space is None else as_space(space)
    executor, store = executor_for(target, client), None if path is None else Store(path)
    devices = executor.devices()
    # A cell that is run again must not lose sight of the run that it started before.
    follows = store is not None and locking.written_by_another_thread(store.path)
    with store.writing() if store and not follows else ExitStack():
        if store and (record := store.read()):
            spec = record.spec.with_target(target, devices)
            spec.require_problems(problems, store.path)
            spec.require_devices(devices, target.basis, store.path)
            spec.require_space(space, store.path, default=default)
        else:
            spec = replace(StudySpec.of(problems, target, devices, space), default_space=default)
            record = Record(spec, SearchState(), History())
        if origin:
            warn_of_changes(spec.origin, origin)
            spec = replace(spec, origin=origin)
        if set(problems) != set(spec.problems):
            kept = ", ".join(map(str, spec.problems))
            messages.warn(f"This study's problems were changed, and it keeps the new ones: {kept}.")
        settings = resolve(settings, spec)
        record = _with_backend(record._replace(spec=spec), backend, seed, settings)
        objects = Objects(target, space, backend if isinstance(backend, type) else None)
        runner = Runner(record, objects, store, client, executor)
        runner.offer(settings)
        runner.backend()  # nothing is written until all of it has been accepted
        if not follows:
            runner.save()
    return runner


def reopen(
    path: PathLike,
    target: Target | str | None,
    space: SearchSpace | None,
    *,
    backend: type[Backend] | None,
    settings: Mapping[str, Any] | None,
    client: Any,
) -> Runner:
    """The study at `path`, with whichever of its objects the caller has passed again. Nothing is written."""
    store, objects = Store(path), Objects()
    spec, state, history = store.load()
    if target is not None:
        target = as_target(target)
        if spec.origin:
            target = target.for_block(Config.from_dict(spec.origin).search(spec.origin["block"]))
        if not spec.has_target:
            spec = spec.with_target(target, executor_for(target, client).devices())
        objects.given_target = target
        with suppress(UnsupportedError):  # it is checked again before anything is measured
            if client is None and spec.target is None:
                spec.require_devices([target.device], target.basis, store.path)
    if space is not None:
        spec.require_space(as_space(space), store.path)
        objects.given_space = space
    if backend is not None and backend_name(backend).startswith("class "):
        objects.given_backend = backend
    runner = Runner(Record(spec, state, history), objects, store, client)
    runner.offered = resolve(settings, spec)
    return runner


def restart(old: Runner, problems: Sequence[Problem] | None) -> Runner:
    """A study with no file and nothing measured, set up as another is now, or for other problems."""
    spec = old.record.spec
    objects = replace(old.objects, given_target=old.target, given_settings=old.objects.given_settings[:])
    if problems is not None:
        spec, _ = for_problems(spec, objects, problems)
    objects.given_space = objects.space(spec)
    spec = replace(spec, all_problems=spec.problems, searched=[list(range(len(spec.problems)))])
    runner = Runner(Record(spec, SearchState(), History()), objects, None, old.client, old.executor)
    runner.offered = old.offered
    return runner


def _with_backend(record: Record, backend: str | type[Backend] | None, seed: int | None, settings: Any) -> Record:
    """What is not given stays as it was. Another backend or seed takes over what has been measured."""
    spec, state, history = record
    name = spec.backend if backend is None else backend_name(backend)
    seed = spec.seed if seed is None else checked_count("seed", seed)
    if len(history.generations) == state.first:
        state = replace(state, backend={})
    elif (name, seed) != (spec.backend, spec.seed):
        was = f"{spec.backend} with seed {spec.seed}"
        messages.warn(f"This study began as {was}. It continues as {name} with seed {seed}.")
        state = replace(state, backend=None)
    if name != spec.backend or (settings and not history.generations):
        spec = replace(spec, settings=[storable(settings)])
    return Record(replace(spec, backend=name, seed=seed), state, history)
