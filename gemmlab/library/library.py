"""A library: the winners of a study, and the rule that picks one for any size."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gemmlab.errors import InputError, MachineError, UnsupportedError, warn_caller
from gemmlab.files import PathLike
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.host import permitted_cores
from gemmlab.library import file, resolution
from gemmlab.library.autotune import Autotuner
from gemmlab.library.calls import Calls
from gemmlab.library.choice import Choice, Chooser, Option, doublings
from gemmlab.library.data import Edit, LibraryData, LibraryEntry, LibraryWarning, defaults_of, frame, layout, name_of
from gemmlab.library.export import write_export
from gemmlab.library.shortcuts import Shortcuts
from gemmlab.search.genes import freeze
from gemmlab.search.space import Candidate
from gemmlab.targets import registry
from gemmlab.targets.base import Target
from gemmlab.targets.export import ExportedKernel
from gemmlab.targets.kernel import Kernel
from gemmlab.text import counted, with_progress

if TYPE_CHECKING:
    import pandas as pd

KEPT_KERNELS, KEPT_FOR_ANY_N = 256, 2048
_OF_THIS_PROCESS = ("_kernels", "_chooser", "_for_any_n", "_warm", "_by_threads", "_shortcuts")
_COLUMNS = {"device": None, "solution": None, "gflops": float, "us": float, "basis": None}


class Library(Calls):
    """`winners` maps each tuned problem to its candidate, and `sources` to its listing where a user edited that."""

    conflicts: "pd.DataFrame | None" = None  # on the result of `merge`
    losses: "pd.DataFrame | None" = None  # on the result of `cut`
    _tuned_here = True

    def __init__(
        self,
        target: Target,
        winners: Mapping[Problem, Candidate] | LibraryData,
        *,
        sources: Mapping[Problem, str] | None = None,
    ) -> None:
        """A study or a file gives `winners` as LibraryData, which also knows their speeds, rivals and edits."""
        self.target = target
        if isinstance(winners, LibraryData):
            known = winners
        else:
            known = LibraryData({p: self._untimed(each) for p, each in winners.items()}, defaults_of(target))
        edits = {problem: Edit(source) for problem, source in (sources or {}).items()}
        entries = {p: replace(entry, edit=edits.get(p, entry.edit)) for p, entry in known.entries.items()}
        self._known = replace(known, entries=entries)
        self.winners = {problem: dict(entry.winner) for problem, entry in entries.items()}
        self._forget_kernels()

    def _forget_kernels(self) -> None:
        self._kernels, self._chooser = lru_cache(KEPT_KERNELS)(self._write), self._new_chooser()
        self._for_any_n: dict[Hashable, Kernel] = {}  # by plan
        self._warm: dict[Problem, Kernel] = {}
        self._by_threads: dict[int, Self] = {}
        self._forget_shortcuts()

    def _new_chooser(self) -> Chooser:
        kind = Autotuner if self.target.autotunes else Chooser
        return kind(self.target, self._known, self.winners, tuned_here=self._tuned_here)

    def __getstate__(self) -> dict[str, Any]:
        """Loaded code belongs to one process, so a copy writes its kernels again."""
        return {name: value for name, value in vars(self).items() if name not in _OF_THIS_PROCESS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_kernels()

    @classmethod
    def load(cls, path: PathLike, *, target: Target | str | None = None, trust_edits: bool = False) -> Self:
        """Read a saved library, for the target that it was tuned on or else the nearest one that runs here.

        Edited listings are code. Generated kernels take their place unless you pass `trust_edits=True`.
        """
        data, recorded = file.read_library(path)
        if not isinstance(target, Target):
            target = resolution.running_target(data, recorded) if target is None else registry.target(target)
        if trust_edits is True:
            data = resolution.with_trusted_edits(data, target)
        resolution.warn_of_changes(data, target)
        return cls(target, data)

    @property
    def data(self) -> LibraryData:
        """What `save` would write: the present winners, and all that is known about them."""
        data = replace(self._known, entries={problem: self._entry(problem) for problem in self.winners})
        return resolution.with_home(data, self.target)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the winners, their speeds and their rivals' as YAML."""
        file.write_library(self.data, self.target, path, overwrite=overwrite)

    def cut(self, kernels: int, *, calls: Any = None) -> Self:
        """A library of at most this many candidates, chosen as `gl.cover` does. Its `losses` tell what that costs.

        `calls` is a workload, a table or a dict by problem, and replaces any counts that the library has.
        """
        from gemmlab.library import cut_and_merge  # pandas is slow to load

        before = self.data if calls is None else cut_and_merge.with_calls(self.data, calls)
        after, losses = cut_and_merge.cut(before, self.target, kernels)
        if lost := [problem for problem in before.entries if problem not in after.entries]:
            warn_caller(
                f"No kernel of the cut suits {len(lost)} of the {len(before.entries)} tuned sizes, such as {lost[0]}. "
                "They are no longer tuned: a product gets the target's first guess, and an export leaves them out.",
                LibraryWarning,
            )
        library = type(self)(self.target, after)
        library.losses = losses
        return library

    def merge(self, other: "Library", *, prefer: str | None = None) -> Self:
        """A library of the problems of both, on this one's target. Its `conflicts` list where the winners differed.

        The faster of two valid winners is kept, if both speeds are from one device and on one basis. Otherwise they are
        not compared, and it is the one with a speed, then the one tuned here, then the measured one, then this one's.
        `prefer` ("self" or "other") overrules all that.
        """
        from gemmlab.library import cut_and_merge  # pandas is slow to load

        if not isinstance(other, Library):
            raise InputError(f"merge takes a library, got {type(other).__name__}. Use Library.load or study.library().")
        ours, theirs = self.data, other.data
        if other.target.recipe() != self.target.recipe():
            theirs = resolution.moved(theirs, other.target, self.target)
        data, conflicts = cut_and_merge.merge(ours, theirs, self.target, prefer)
        origins = dict.fromkeys(e.origin for each in (ours, theirs) for e in each.entries.values() if e.basis)
        if len(origins) > 1:
            listed = "; ".join(f"{basis} on {device}" for device, basis in origins)
            warn_caller(f"These libraries' speeds cannot be compared, and were not: they are {listed}.", LibraryWarning)
        for caution in resolution.substitutions(data, self.target):
            warn_caller(caution, LibraryWarning)
        library = type(self)(self.target, data)
        library.conflicts = conflicts
        return library

    def export(
        self,
        folder: PathLike,
        *,
        prefix: str | None = None,
        also: Iterable[Problem] = (),
        overwrite: bool = False,
        release: str | None = None,
        any_n: bool = True,
    ) -> list[Path]:
        """Write the kernels as files that need no Python, and return their paths. It needs no device.

        `prefix` starts a CPU library's C names. Each untuned problem in `also` gets a kernel of its own too.
        With `any_n`, a C library also gets a few kernels that serve each of those problems at every other n.
        `release` is "2024" or "2026": the TensileLite that an AMD export's config is for. By default it suits both.
        """
        problems = dict.fromkeys(map(_unpacked, [*self.winners, *_problems("also", also)]))
        target = self.target if release is None else self.target.for_tensile(release)
        exported = list(map(self._exported, problems))
        if any_n and target.exports_any_n:
            layers = {layout(replace(problem, n=1)): problem for problem in problems}
            exported += (each for problem in layers.values() for each in self._exported_for_any_n(problem))
        return write_export(target, exported, folder, prefix=prefix, overwrite=overwrite)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each tuned problem, with its winner, where that was found and how fast it was there."""
        data = self.data

        def row(entry: LibraryEntry) -> dict[str, Any]:
            us, edit = data.us(entry), entry.edit and ("withheld" if entry.edit.withheld else "in use")
            fixed = entry.device, name_of(self.target, entry.winner), entry.gflops_at(us), us, entry.basis
            known = {name: value for name, value in {"calls": entry.calls, "edit": edit}.items() if value is not None}
            values = {name: freeze(v) if isinstance(v, list) else v for name, v in entry.winner.items()}
            return dict(zip(_COLUMNS, fixed, strict=True)) | known | values

        return frame({problem: row(entry) for problem, entry in data.entries.items()}, _COLUMNS)

    def choice(self, problem: Problem) -> Choice:
        """Which kernel serves a problem, and why: its own winner, or else the one with the least predicted time."""
        self.target.require(problem)
        return self._current_chooser().choose(problem)

    def _current_chooser(self) -> Chooser:
        """`winners` is the user's to change."""
        if self._chooser.winners != self.winners:
            self._chooser = self._new_chooser()
        return self._chooser

    def candidate(self, problem: Problem) -> Candidate:
        return self.choice(problem).candidate

    def kernel(self, problem: Problem) -> Kernel:
        return self._kernels(problem)

    def warm_up(self, problems: Iterable[Problem] = (), *, timed: bool = True) -> None:
        """Load every kernel that the tuned layers, and these, can need. Afterwards no n waits for an assembler.

        On NVIDIA it first times the model's favourites for each n, once for a machine, unless `timed` is false.
        """
        wanted, kernels = [*self.winners, *_problems("problems", problems)], list[Kernel]()
        self.target.require_device()
        if timed and isinstance(chooser := self._current_chooser(), Autotuner):
            self._autotune(chooser, wanted)
        for problem in dict.fromkeys(wanted):
            kernels.append(kernel := self._warm.setdefault(problem, self.kernel(problem)))
            if kernel.target.serves_any_n(problem):
                kernels += (self._any_n(option) for option in self._chooser.for_all_n(problem))
        distinct = list({id(kernel.original or kernel): kernel for kernel in kernels}.values())
        with ThreadPoolExecutor(permitted_cores()) as assemblers:
            binaries = assemblers.map(lambda kernel: kernel.binary, distinct)
            for _ in with_progress(binaries, "Assembling kernels", len(distinct)):
                pass
        for kernel in distinct:
            kernel.load()

    def _autotune(self, chooser: Autotuner, problems: list[Problem]) -> None:
        target: Any = self.target
        for problem in problems:
            target.require(problem)
        # The smallest go first, as the largest may not fit beside a model.
        tops = {top: None for problem in problems if target.serves_any_n(problem) for top in doublings(problem)}
        try:
            for top in with_progress(sorted(tops, key=lambda top: top.n), "Timing kernels", len(tops)):
                if chooser.time(top):
                    self._kernels.cache_clear()
                    self._shortcuts = Shortcuts()
        except (MachineError, UnsupportedError) as error:
            untimed = f"From n = {top.n // 2 + 1:,} on, kernels are chosen by the model, without timing."
            warn_caller(f"{untimed} {error}", LibraryWarning)
        finally:
            target.close()  # its measuring process holds memory on the GPU

    def with_threads(self, threads: int) -> Self:
        """The same winners on another number of CPU threads, where they compete with the target's first guess."""
        recipe = self.target.recipe() or {}
        if recipe.get("threads", threads) == threads:
            return self
        if threads not in self._by_threads:
            options: dict[str, Any] = recipe | {"threads": threads, "cores": ()}
            target = registry.target(**options)
            entries = {problem: replace(entry, edit=None) for problem, entry in self.data.entries.items()}
            library = self._by_threads[threads] = type(self)(target, replace(self._known, entries=entries))
            library._tuned_here = False
            library._forget_kernels()
        return self._by_threads[threads]

    def _write(self, problem: Problem) -> Kernel:
        self.target.require(problem)
        return self._warm.get(problem) or self._written(problem)

    def _written(self, problem: Problem, *, any_n: bool = True) -> Kernel:
        """The kernel, whether or not this machine could hold the problem."""
        entry = self._entry(problem) if problem in self.winners else None
        if entry and entry.edit and not entry.edit.withheld:
            return self.target.kernel(problem, entry.winner, source=entry.edit.source)
        choice = self._current_chooser().choose(problem, any_n=any_n)
        if choice.any_n:
            return self._any_n(choice.option).at(problem.n)
        kernel = self.target.kernel(problem, choice.candidate)
        kernel.cached = True
        return kernel

    def _any_n(self, option: Option) -> Kernel:
        """One kernel for all the plans that differ only in n."""
        key = option.plan.at(1), replace(option.problem, n=1)
        if key not in self._for_any_n:
            if len(self._for_any_n) >= KEPT_FOR_ANY_N:
                self._for_any_n.pop(next(iter(self._for_any_n)), None)
            target: Any = self.target
            kernel = self._for_any_n[key] = target.kernel(option.problem, option.candidate, any_n=True)
            kernel.cached = True
        return self._for_any_n[key]

    def _exported(self, problem: Problem) -> ExportedKernel:
        self.target.require_writable(problem)
        kernel, entry = self._written(problem, any_n=False), self._entry(problem) if problem in self.winners else None
        solution = self.target.solution(kernel.candidate)
        if not entry or self._known.key(kernel.candidate) != self._known.key(entry.winner):
            return ExportedKernel(kernel, solution, tuned=False)
        edited = bool(entry.edit and not entry.edit.withheld)
        return ExportedKernel(kernel, solution, True, edited, *entry.origin, entry.gflops_at(self._known.us(entry)))

    def _exported_for_any_n(self, problem: Problem) -> Iterator[ExportedKernel]:
        target: Any = self.target
        for option, least, most in self._current_chooser().by_range(problem) if target.serves_any_n(problem) else ():
            solution = target.solution(option.candidate)
            yield ExportedKernel(self._any_n(option).at(most), solution, tuned=False, n_range=(least, most))

    def _entry(self, problem: Problem) -> LibraryEntry:
        """`winners` is the user's to change, and what is known about one winner does not hold for another."""
        known = self._known.entries.get(problem)
        return known if known and known.winner == self.winners[problem] else self._untimed(self.winners[problem])

    def _untimed(self, winner: Candidate) -> LibraryEntry:
        """A winner given by hand is taken to be for the target's device, unless that is the user's own to name."""
        return LibraryEntry(dict(winner), self.target.device if self.target.recipe() else None)

    def __repr__(self) -> str:
        sizes, elsewhere = counted(len(self.winners), "tuned size"), "; ".join(self._known.elsewhere(self.target))
        foreign = f", tuned on another device: {elsewhere}" if elsewhere else ""
        return f"<Library of {sizes} for {self.target.device}{foreign}>"


def _unpacked(problem: Problem) -> Problem:
    """An export takes its operands as they lie."""
    epilogue = Epilogue.of(problem)
    return replace(problem, epilogue=epilogue._replace(packed_a=False).text) if epilogue.packed_a else problem


def _problems(name: str, given: Any) -> list[Problem]:
    """From a problem, a list of them or a workload."""
    given = getattr(given, "problems", given)
    problems = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(problem, Problem) for problem in problems):
        raise InputError(f"{name} takes a list of gl.Problem, got {given!r:.60}.")
    return problems
