"""What is behind the selection: a kernel with its writer and timelines, or a listing from a file."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, KernelError, UnsupportedError
from gemmlab.formats.assembly.listing import ReadListing, is_listing, read_listing
from gemmlab.gemm.table import FAULTS, LISTING_FILE
from gemmlab.inspection import timeline
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.edits import EditedText
from gemmlab.inspection.listing import ListingIndex, ListingRow
from gemmlab.inspection.timeline import Timeline
from gemmlab.kernels.forks import Fork
from gemmlab.kernels.listing import Listing
from gemmlab.targets import registry
from gemmlab.targets.base import Target
from gemmlab.targets.kernel import Kernel
from gemmlab.widgets.state.selection import Choice, Selection
from gemmlab.widgets.state.tasks import TaskStopped

TRACE_COLUMNS = ("worker", "phase", "tile", "begin", "end", "unit", "start_us", "stop_us")
NO_FILE = (
    "The folder has no .s file for this solution. Tensile keeps them, under 1_BenchmarkProblems, "
    "if the config's GlobalParameters have KeepBuildTmp: true."
)
_writer_for = lru_cache(maxsize=16)(registry.target_of)


def writer_of(selection: Selection) -> Target:
    """The study's own target, or for recorded scores the writer that their device's label names."""
    data, candidate = selection.data, selection.choice.candidate
    writer = data.target
    if not (writer and writer.writes_kernels):
        writer = _writer_for(data.device(selection.number))
    described = candidate or data.study  # an empty candidate is all defaults, but a table's row may just not say
    if writer and selection.problem and described and candidate.keys() <= writer.forks.keys():
        return writer
    raise UnsupportedError("These scores are not of kernels that gemmlab wrote, so there is no kernel to show.")


def plan_of(selection: Selection) -> tuple[Any, dict[str, str]]:
    """The selected candidate's plan on the selected problem, and the rules that it breaks there."""
    plan, broken = writer_of(selection).judge(selection.problem, selection.candidate)  # type: ignore[arg-type]
    if plan is None:
        raise InputError(". ".join(broken.values()))
    return plan, broken


def forks_of(selection: Selection) -> Mapping[str, Fork]:
    """The writer's declarations of its parameters. Empty for other scores."""
    with suppress(UnsupportedError):
        return writer_of(selection).forks
    return {}


def meanings_of(selection: Selection) -> dict[str, str]:
    """Of the parameters. A replayed or hand-made space has no meanings of its own, but the writer does."""
    own = {name: text for name, text in selection.data.require_study().space.meanings.items() if text}
    return {name: fork.meaning for name, fork in forks_of(selection).items()} | own


class InspectedListing:
    """A listing that is indexed once, with its diff."""

    def __init__(self, tree: Listing) -> None:
        self.tree = tree
        self.against = lru_cache(maxsize=1)(self._against)

    @cached_property
    def listing(self) -> ListingIndex:
        return ListingIndex(self.tree)

    @cached_property
    def changed(self) -> list[int]:
        """The rows that a user has edited."""
        return []

    @property
    def source(self) -> str:
        return self.tree.source if isinstance(self.tree, ReadListing) else self.tree.text()

    @property
    def file_name(self) -> str:
        return self.tree.name if Path(self.tree.name).suffix else f"{self.tree.name}.s"

    def _against(self, baseline: "InspectedListing") -> Comparison:
        """Text does not say how a writer nested its sections, so a listing that was read is compared with text."""
        sides = baseline, self
        if any(side.listing.read for side in sides):
            return Comparison(
                *(side.listing if side.listing.read else ListingIndex.of_text(side.source) for side in sides)
            )
        return Comparison(baseline.listing, self.listing)


class InspectedKernel(InspectedListing):
    """A kernel that is written once, with its timelines. `trace` is None until it has been traced."""

    def __init__(self, kernel: Kernel, *, edited: bool) -> None:
        self.kernel, self.edited = kernel, edited
        super().__init__(self._text.listing if edited else kernel.listing)
        self.trace: Timeline | None = None
        self.recorded = False  # whether the trace was made elsewhere
        self.progress: float | None = None  # of a trace that is being made, where that can be told

    @property
    def source(self) -> str:
        return self.kernel.source

    @property
    def file_name(self) -> str:
        return f"gemm{self.kernel.suffix}"

    @cached_property
    def key(self) -> str:
        """The same for every writing of one kernel."""
        kernel = self.kernel
        return repr((kernel.target.device, kernel.problem, kernel.candidate, self.edited and kernel.source))

    @cached_property
    def _text(self) -> EditedText:
        return EditedText.of(self.kernel)

    @cached_property
    def _as_read(self) -> ListingIndex:
        """Its text in the writer's sections, which an edit can be compared with."""
        return self.listing if self.edited else ListingIndex(self._text.listing)

    @cached_property
    def changed(self) -> list[int]:
        lines = self._text.changed if self.edited else set()
        return [number for number, row in enumerate(self.listing.rows) if row.number in lines]

    def line_of(self, rows: list[ListingRow], at: int) -> int:
        """The line of its text that is a row of its listing or of a diff, or else the next that the text has."""
        own = set(map(id, (*self.listing.rows, *self._as_read.rows)))
        return next((row.number for row in rows[at:] if row.number and id(row) in own), 1)

    def _against(self, baseline: InspectedListing) -> Comparison:
        if isinstance(baseline, InspectedKernel) and (self.edited or baseline.edited):
            return Comparison(baseline._as_read, self._as_read)
        return super()._against(baseline)

    @cached_property
    def planned(self) -> Timeline:
        return timeline.planned(self.kernel.schedule, self.kernel.plan.resident, self.processors)

    @property
    def processors(self) -> int:
        return self.kernel.plan.processors[0]

    def run_traced(self, go_on: Callable[[], bool] = lambda: True) -> None:
        """`go_on` is asked now and then. Once it says no, the run ends, and any earlier trace is kept."""

        def watch(share: float) -> None:
            self.progress = share
            if not go_on():
                raise TaskStopped

        self.kernel.watch = watch
        try:
            table = self.kernel.trace()
            self.trace, self.recorded = timeline.traced(self.kernel.schedule, table, self.processors), False
        except TaskStopped:
            pass
        finally:
            self.progress = self.kernel.watch = None

    def adopt(self, trace: pd.DataFrame) -> None:
        """Take a trace that was recorded elsewhere, if it ran exactly this kernel's work items."""
        if not isinstance(trace, pd.DataFrame) or not set(TRACE_COLUMNS) <= set(trace.columns):
            raise InputError(f"A trace is a table with the columns of kernel.trace(): {', '.join(TRACE_COLUMNS)}.")
        schedule = self.kernel.schedule
        ran = trace.loc[trace["phase"] == "compute", ["tile", "begin", "end"]].itertuples(index=False, name=None)
        if sorted(ran) != sorted(item[1:4] for item in schedule.items()) or trace["worker"].max() >= schedule.workers:
            raise InputError("That trace has other work items than this kernel. Select the one that it came from.")
        self.trace, self.recorded = timeline.traced(schedule, trace, self.processors), True


class KernelCache:
    """The kernels and files that were looked at last. `given` has listings that came as objects, by name."""

    SIZE, FILES = 16, 4

    def __init__(self, selection: Selection, given: Mapping[str, Listing]) -> None:
        self.selection, self._kept = selection, dict[str, InspectedKernel]()
        self._given = {name: InspectedListing(listing) for name, listing in given.items()}
        self._read = lru_cache(self.FILES)(lambda path, version: InspectedListing(read_listing(path)))

    def listing(self, choice: Choice) -> InspectedListing:
        """Another tool's file if the choice has one, and otherwise its kernel."""
        if choice.solution in self._given:
            return self._given[choice.solution]
        if (path := self._file(choice)) is None:
            return self.get(choice)
        if not path:
            raise UnsupportedError(NO_FILE if choice.solution else "Select a measured solution to see its assembly.")
        if not os.path.isfile(path) or not is_listing(path):
            raise UnsupportedError(f"This solution's assembly should be in {path}, and there is no such listing.")
        return self._read(path, (os.path.getmtime(path), os.path.getsize(path)))

    def _file(self, choice: Choice) -> str | None:
        """None where the kernels are not another tool's, and empty where they are and this one has no file."""
        data, index = self.selection.data, self.selection.data.index
        if data.target:
            return data.target.listing_file(choice.candidate)
        if LISTING_FILE not in index.table:
            return None
        entry = index.entry(self.selection.number, choice.solution)
        own = index.outcome(self.selection.number, choice.solution) if entry is None else index.record(entry)
        if own:
            return str(own.get(LISTING_FILE, ""))
        elsewhere = index.table.loc[index.table["solution"] == choice.solution, LISTING_FILE].dropna()
        return str(elsewhere.iloc[0]) if len(elsewhere) else ""  # a baseline may have been pinned on another problem

    def get(self, choice: Choice, mode: int | None = None) -> InspectedKernel:
        """A choice's kernel on the selected problem, as it is or with another StreamK."""
        writer, problem = writer_of(self.selection), self.selection.problem
        if mode is not None and choice.source:
            raise InputError("An edited listing has one StreamK mode: the one that it was written with.")
        candidate = choice.candidate | ({} if mode is None else {"StreamK": mode})
        name = repr((writer.recipe(), problem, sorted(candidate.items()), choice.source))
        inspected = self._kept.pop(name, None)
        if inspected is None:
            kernel = writer.kernel(problem, candidate, source=choice.source)  # type: ignore[arg-type]
            inspected = InspectedKernel(kernel, edited=choice.source is not None)
        self._kept = dict([*self._kept.items(), (name, inspected)][-self.SIZE :])
        study = self.selection.data.study
        inspected.kernel.withheld = bool(study and inspected.edited and choice.solution in study.withheld)
        return inspected

    def require_sound(self) -> None:
        """A trace runs in this process, which a kernel that is known to be faulty could take down."""
        rows = self.selection.data.index.rows(self.selection.number)
        if {"solution", "status"} <= set(rows.columns):
            statuses = set(rows.loc[rows["solution"] == self.selection.solution, "status"])
            if faults := statuses.intersection(FAULTS):
                raise KernelError(f"This kernel's status is {min(faults)!r}, so it is not run again for a trace.")
