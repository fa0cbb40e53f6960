"""The target for a library that was read from a file: the one that it was tuned on, or the nearest that runs here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gemmlab.errors import GemmlabError, InputError, UnsupportedError
from gemmlab.gemm.device import recognise
from gemmlab.gemm.problem import Problem
from gemmlab.host import permitted_cores
from gemmlab.library.contents import Contents, Edit, Entry, defaults_of, listing_digest
from gemmlab.search.space import Candidate
from gemmlab.targets import registry
from gemmlab.targets.base import Job, Measurement, Target

_OF_ONE_MACHINE = ("cores", "ordinal", "system")  # options that name what another machine may lack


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

    def kernel(self, problem: Problem, candidate: Candidate) -> Any:
        raise self._missing()

    def _missing(self) -> UnsupportedError:
        return UnsupportedError(
            f"This library's target ({self.device}) is your own object, which a file cannot hold. "
            "Pass it again: Library.load(path, target=...)."
        )


def recorded_target(recipe: Mapping[str, Any] | None, spec: Mapping[str, Any] | None, device: str) -> Target:
    """It writes the kernels that were tuned, whether or not they run here."""
    if recipe is None:
        return AbsentTarget(device)
    if recipe["name"] != "hip" or not spec:
        return registry.target(**recipe)
    part, arch = recognise(str(spec.get("name"))), spec.get("architecture", "")
    return registry.target(arch, **({"part": part.name} if part and part.architecture == arch else {}))


def running_target(contents: Contents, recorded: Target) -> Target:
    """The first choice that runs here. Without a GPU that is none, and the recorded target still writes kernels."""
    if contents.recipe is None:
        return recorded
    portable = {name: value for name, value in contents.recipe.items() if name not in _OF_ONE_MACHINE}
    choices = [dict(contents.recipe), portable]
    if "threads" in portable:
        here = portable | {"threads": min(portable["threads"], permitted_cores())}
        at_home = any(entry.device == recorded.device for entry in contents.entries.values())
        choices = [*choices * at_home, here, here | {"name": "cpu"}]
    elif recorded.name.startswith("sm_"):
        choices.append({"name": "cuda"})
    for choice in choices:
        with suppress(GemmlabError):
            target = registry.target(**choice)
            target.require_device()
            return target
    return recorded


def changed_target(recorded: Target, name: str | None, options: Mapping[str, Any]) -> Target:
    """Another instruction set, or other options. A CPU keeps its number of threads unless that is given."""
    recipe = recorded.recipe() or {"name": recorded.name}
    if name is not None:
        keeps_threads = "threads" in recipe and "threads" in (registry.target(name).recipe() or {})
        recipe = {"name": name} | ({"threads": recipe["threads"]} if keeps_threads else {})
    target = registry.target(**{**recipe, **options})
    if defaults_of(target).keys() != defaults_of(recorded).keys():
        raise InputError(
            f"The winners are for {recorded.name}, and {target.name}'s fork parameters differ. Tune for it."
        )
    return target


def sealed(contents: Contents, target: Target) -> Contents:
    """As a file would give them back: each edit is withheld, and knows the listing that it was made from."""

    def withheld(problem: Problem, entry: Entry) -> Entry:
        if not entry.edit or entry.edit.withheld:
            return entry
        return replace(entry, edit=Edit(entry.edit.source, listing_digest(target, problem, entry.winner), True))

    return replace(contents, entries={problem: withheld(problem, entry) for problem, entry in contents.entries.items()})


def trusting(contents: Contents, target: Target) -> Contents:
    """Put the edits to use, but for any whose launch would differ here: it would write past its buffers."""

    def trusted(problem: Problem, entry: Entry) -> Entry:
        if (
            entry.edit
            and entry.edit.made_from
            and entry.edit.made_from == listing_digest(target, problem, entry.winner)
        ):
            return replace(entry, edit=replace(entry.edit, withheld=False))
        return entry

    return replace(contents, entries={problem: trusted(problem, entry) for problem, entry in contents.entries.items()})


def moved(contents: Contents, old: Target, new: Target) -> Contents:
    """For another target. An edit stays in use only if it was in use, and its launch is the same there."""

    in_use = {problem: entry for problem, entry in contents.entries.items() if entry.edit and not entry.edit.withheld}
    there = trusting(sealed(replace(contents, entries=in_use), old), new)
    return replace(contents, entries={**contents.entries, **there.entries})


def with_home(contents: Contents, target: Target) -> Contents:
    """A library names the target that it was tuned on, until some of its winners are from the one that it is on."""
    if (recipe := target.recipe()) is None or defaults_of(target) != contents.defaults:
        return contents
    if contents.recipe and all(entry.origin != (target.device, target.basis) for entry in contents.entries.values()):
        return contents
    return replace(contents, recipe=recipe, spec=target.describe())


def cautions(contents: Contents, target: Target) -> list[str]:
    """What the user should know about using these winners on this target."""
    elsewhere = "; ".join(contents.elsewhere(target))
    foreign = (
        f"This library was tuned on another device ({elsewhere}), and this is {target.device}. "
        "Its kernels are still right, but its speeds do not hold here."
    )
    return [foreign] * bool(elsewhere) + substitutions(contents, target)


def substitutions(contents: Contents, target: Target) -> list[str]:
    """Which winners are not used on this target, and why."""
    said, count = [], len(contents.entries)
    objections = ((p, contents.objection(target, p, entry.winner)) for p, entry in contents.entries.items())
    if unfit := [f"{problem}: {objection}" for problem, objection in objections if objection is not None]:
        said.append(
            f"On {len(unfit)} of its {count} tuned sizes the winner is not valid for {target.name}: the nearest valid "
            f"one takes its place, or else the target's first guess. The first is {unfit[0]}."
        )
    if withheld := sum(bool(entry.edit and entry.edit.withheld) for entry in contents.entries.values()):
        said.append(
            f"On {withheld} of its {count} tuned sizes the winner is an edited listing, which is code, so the "
            "generated kernel takes its place. An edit is used only with trust_edits=True (--trust-edits), and only "
            "where gemmlab still writes the very listing that it was made from."
        )
    return said
