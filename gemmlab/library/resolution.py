"""Target resolution: which target a stored library runs on, and which of its winners and edits carry over to it."""

import hashlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gemmlab.errors import GemmlabError, InputError, UnsupportedError, warn_caller
from gemmlab.gemm.problem import Problem
from gemmlab.library.data import Edit, LibraryData, LibraryEntry, LibraryWarning, defaults_of
from gemmlab.search.space import Candidate
from gemmlab.targets import registry
from gemmlab.targets.base import Job, Measurement, Target


class AbsentTarget(Target):
    """Stands for the user's own target, which a file cannot hold."""

    name = "absent"

    def __init__(self, device: str) -> None:
        self._device = device

    @property
    def device(self) -> str:
        return self._device

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        raise self._missing()

    def kernel(self, problem: Problem, candidate: Candidate, *, source: str | None = None) -> Any:
        raise self._missing()

    def _missing(self) -> UnsupportedError:
        return UnsupportedError(
            f"This library's target ({self.device}) is your own object, which a file cannot hold. "
            "Pass it again: Library.load(path, target=...)."
        )


def recorded_target(recipe: Mapping[str, Any] | None, spec: Mapping[str, Any] | None, device: str) -> Target:
    """It writes the kernels that were tuned, whether or not they run here."""
    return AbsentTarget(device) if recipe is None else registry.recorded(recipe, spec)


def running_target(data: LibraryData, recorded: Target) -> Target:
    """The first choice that runs here. Without a GPU that is none, and the recorded target still writes kernels."""
    if data.recipe is None:
        return recorded
    tuned_here = any(entry.device == recorded.device for entry in data.entries.values())
    for choice in recorded.fallbacks(data.recipe, tuned_here=tuned_here):
        with suppress(GemmlabError):
            target = registry.from_spec(choice)
            target.require_device()
            return target
    return recorded


def changed_target(recorded: Target, name: str | None, options: Mapping[str, Any]) -> Target:
    """Another instruction set, or other options. What is not given is inherited where it can be."""
    recipe = recorded.recipe() or {"name": recorded.name}
    if name is not None:
        recipe = {"name": name} | registry.target(name).inherited_options(recorded)
    target = registry.target(**{**recipe, **options})
    if defaults_of(target).keys() != defaults_of(recorded).keys():
        raise InputError(
            f"The winners are for {recorded.name}, and {target.name}'s fork parameters differ. Tune for it."
        )
    return target


def with_untrusted_edits(data: LibraryData, target: Target, only: Container[Problem] | None = None) -> LibraryData:
    """As a file gives them back: each edit, or `only` those, is withheld and knows the listing that it came from."""

    def withheld(problem: Problem, entry: LibraryEntry) -> LibraryEntry:
        if not entry.edit or entry.edit.withheld or (only is not None and problem not in only):
            return entry
        return replace(entry, edit=Edit(entry.edit.source, _listing_digest(target, problem, entry.winner), True))

    return replace(data, entries={problem: withheld(problem, entry) for problem, entry in data.entries.items()})


def with_trusted_edits(data: LibraryData, target: Target) -> LibraryData:
    """Put the edits to use, but for any whose launch would differ here: it would write past its buffers."""

    def trusted(problem: Problem, entry: LibraryEntry) -> LibraryEntry:
        edit = entry.edit
        if edit and edit.made_from and edit.made_from == _listing_digest(target, problem, entry.winner):
            return replace(entry, edit=replace(edit, withheld=False))
        return entry

    return replace(data, entries={problem: trusted(problem, entry) for problem, entry in data.entries.items()})


def _listing_digest(target: Target, problem: Problem, candidate: Candidate) -> str | None:
    try:
        return hashlib.sha256(target.kernel(problem, candidate).source.encode()).hexdigest()[:16]
    except GemmlabError:
        return None


def moved(data: LibraryData, old: Target, new: Target) -> LibraryData:
    """For another target. An edit stays in use only if it was in use, and its launch is the same there."""
    in_use = {problem: entry for problem, entry in data.entries.items() if entry.edit and not entry.edit.withheld}
    there = with_trusted_edits(with_untrusted_edits(replace(data, entries=in_use), old), new)
    return replace(data, entries={**data.entries, **there.entries})


def with_home(data: LibraryData, target: Target) -> LibraryData:
    """A library names the target that it was tuned on, until some of its winners are from the one that it is on."""
    if (recipe := target.recipe()) is None or defaults_of(target) != data.defaults:
        return data
    if data.recipe and all(entry.origin != (target.device, target.basis) for entry in data.entries.values()):
        return data
    return replace(data, recipe=recipe, spec=target.describe())


def warn_of_changes(data: LibraryData, target: Target) -> None:
    """One warning, of all that the user should know about using these winners on this target."""
    cautions = substitutions(data, target)
    if elsewhere := "; ".join(data.elsewhere(target)):
        foreign = (
            f"This library was tuned on another device ({elsewhere}), and this is {target.device}. "
            "Its kernels are still right, but its speeds do not hold here."
        )
        cautions.insert(0, foreign)
    if cautions:
        warn_caller(" ".join(cautions), LibraryWarning)


def substitutions(data: LibraryData, target: Target) -> list[str]:
    """Which winners are not used on this target, and why."""
    said, count = [], len(data.entries)
    objections = ((p, data.objection(target, p, entry.winner)) for p, entry in data.entries.items())
    if unfit := [f"{problem}: {objection}" for problem, objection in objections if objection is not None]:
        said.append(
            f"On {len(unfit)} of its {count} tuned sizes the winner is not valid for {target.name}: another winner "
            f"takes its place, or the target's first guess. The first is {unfit[0]}."
        )
    if withheld := sum(bool(entry.edit and entry.edit.withheld) for entry in data.entries.values()):
        said.append(
            f"On {withheld} of its {count} tuned sizes the winner is an edited listing, which is code, so the "
            "generated kernel takes its place. An edit is used only with trust_edits=True (--trust-edits), and only "
            "where gemmlab still writes the very listing that it was made from."
        )
    return said
