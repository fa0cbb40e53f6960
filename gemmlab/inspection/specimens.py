"""The selected kernel as the inspector sees it: written once, with its listing, its diff and its timelines."""

from collections.abc import Callable
from functools import lru_cache

import pandas as pd

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, KernelError
from gemmlab.gemm.table import FAULTS
from gemmlab.inspection import timeline
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.reading import Reading
from gemmlab.inspection.selection import Choice, Selection
from gemmlab.inspection.timeline import Timeline
from gemmlab.targets.kernel import Kernel

TRACE_COLUMNS = ("worker", "phase", "tile", "begin", "end", "unit", "start_us", "stop_us")


class _Stopped(Exception):
    """The user ended a trace."""


class Specimen:
    """`trace` is None until the kernel has been traced."""

    def __init__(self, kernel: Kernel, *, edited: bool) -> None:
        self.kernel, self.edited = kernel, edited
        self.trace: Timeline | None = None
        self.recorded = False  # whether the trace was made elsewhere
        self.progress: float | None = None  # of a trace that is being made, where that can be told
        self.against = lru_cache(maxsize=1)(self._against)

    @cached_property
    def reading(self) -> Reading:
        return Reading.of_text(self.kernel.source) if self.edited else Reading(self.kernel.listing)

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
                raise _Stopped

        self.kernel.watch = watch
        try:
            table = self.kernel.trace()
            self.trace, self.recorded = timeline.traced(self.kernel.schedule, table, self.processors), False
        except _Stopped:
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

    def _against(self, baseline: "Specimen") -> Comparison:
        # Text has no tree, so an edited listing is compared with the other's text.
        if self.edited or baseline.edited:
            return Comparison(Reading.of_text(baseline.kernel.source), Reading.of_text(self.kernel.source))
        return Comparison(baseline.reading, self.reading)


class Shelf:
    """The kernels that were looked at last."""

    SIZE = 16

    def __init__(self, selection: Selection) -> None:
        self.selection, self._specimens = selection, dict[str, Specimen]()

    def get(self, choice: Choice, mode: int | None = None) -> Specimen:
        """A choice's kernel on the selected problem, as it is or with another StreamK."""
        writer, problem = self.selection.writer(), self.selection.problem
        if mode is not None and choice.source:
            raise InputError("An edited listing has one StreamK mode: the one that it was written with.")
        candidate = choice.candidate | ({} if mode is None else {"StreamK": mode})
        name = repr((writer.recipe(), problem, sorted(candidate.items()), choice.source))
        specimen = self._specimens.pop(name, None)
        if specimen is None:
            kernel = writer.kernel(problem, candidate, source=choice.source)  # type: ignore[arg-type]
            specimen = Specimen(kernel, edited=choice.source is not None)
        self._specimens = dict([*self._specimens.items(), (name, specimen)][-self.SIZE :])
        study = self.selection.study
        specimen.kernel.withheld = bool(study and specimen.edited and choice.solution in study.withheld)
        return specimen

    def require_sound(self) -> None:
        """A trace runs in this process, which a kernel that is known to be faulty could take down."""
        rows = self.selection.sweep.rows(self.selection.number)
        if {"solution", "status"} <= set(rows.columns):
            statuses = set(rows.loc[rows["solution"] == self.selection.solution, "status"])
            for status in statuses.intersection(FAULTS):
                raise KernelError(f"This kernel's status is {status!r}, so it is not run again for a trace.")
