"""What `gl.explain` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gemmlab.inspection.explanation import display
from gemmlab.inspection.explanation.places import Place
from gemmlab.search.space import Candidate
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import Times

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Loss:
    """One step on the way from the peak down to the kernel's rate."""

    name: str
    limit: str | None  # the one that it counts towards
    share: float  # of the time
    uncertainty: float  # of that share, from the noise in the timings
    gflops: float  # the same share of the peak
    basis: str
    evidence: str
    places: tuple[Place, ...]


@dataclass(frozen=True)
class Suggestion:
    changes: Candidate
    reason: str
    loss: str  # the one that it should cut most
    speedup: float
    uncertainty: float | None  # relative, at 95% confidence; None where it is modelled
    basis: str

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.changes.items())

    @property
    def outcome(self) -> str:
        if self.uncertainty is None:
            return f"{self.speedup:.2f}× modelled"
        noise = ", within the noise" if self.speedup <= 1 + self.uncertainty else ""
        return f"{display.ratio(self.speedup, self.uncertainty)} measured{noise}"

    def __str__(self) -> str:
        return f"{self.label} ({self.outcome}). {self.reason}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """Where one kernel's time goes. Where `unsure` is set, `limit` is only the likeliest, and is not displayed."""

    kernel: Kernel
    device: str
    limit: str
    us: float
    gflops: float
    peak_gflops: float
    basis: str
    unsure: str | None
    evidence: str
    method: str
    losses: tuple[Loss, ...]
    times: Times  # of the arithmetic and of every loss
    parts: Times
    places: Mapping[str, tuple[Place, ...]]
    suggestions: tuple[Suggestion, ...] = ()
    seconds: float = 0.0  # that explaining took

    @property
    def advice(self) -> list[Candidate]:
        return [dict(each.changes) for each in self.suggestions]

    @property
    def sections(self) -> "pd.DataFrame":
        import pandas as pd

        total = sum(self.parts.values())
        rows = [(name, us / total, us) for name, us in self.parts.items()]
        return pd.DataFrame(rows, columns=["section", "share", "us"])

    @property
    def headline(self) -> str:
        rates = f"{display.rate(self.gflops)} of {display.rate(self.peak_gflops)}, {self.basis}"
        if self.unsure:
            return f"Unsure what limits it: {rates}."
        fused = any(loss.name == "epilogue" and loss.gflops > self.gflops / 4 for loss in self.losses)
        where = ", much of it in the epilogue" if self.limit == "arithmetic" and fused else ""
        return f"Limited by {display.in_sentence(self.limit)}{where}: {rates}."

    def figure(self) -> "Figure":
        from gemmlab.inspection.explanation import figures

        return figures.losses(self)

    def __repr__(self) -> str:
        return display.explanation_text(self)

    def _repr_html_(self) -> str:
        return display.explanation_html(self)


@dataclass(frozen=True)
class Step:
    parameter: str  # several are parted by commas
    changes: Mapping[str, tuple[Any, Any]]
    before: Kernel
    after: Kernel
    speedup: float
    uncertainty: float
    verdict: str
    lines: tuple[str, ...]  # the instructions that differ, each after a "-" or a "+"
    sections: tuple[str, ...]
    limit_before: str | None  # None where it is not known
    limit_after: str | None
    moved: str

    @property
    def removed(self) -> int:
        return sum(line.startswith("-") for line in self.lines)

    @property
    def added(self) -> int:
        return len(self.lines) - self.removed

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {old} → {new}" for name, (old, new) in self.changes.items()) or self.parameter


@dataclass(frozen=True, repr=False)
class Difference:
    """Why one kernel is faster than another."""

    slow: Kernel
    fast: Kernel
    device: str
    speedup: float
    uncertainty: float
    verdict: str
    basis: str
    unsure: str | None
    method: str
    path: tuple[Step, ...]
    seconds: float = 0.0

    @property
    def steps(self) -> "pd.DataFrame":
        import pandas as pd

        names = ["parameter", "speedup", "uncertainty", "verdict", "changes", "removed", "added", "sections"]
        names += ["limit_before", "limit_after", "moved"]
        table = pd.DataFrame([[getattr(step, name) for name in names] for step in self.path], columns=names)
        return table.astype({"speedup": float, "uncertainty": float})

    @property
    def headline(self) -> str:
        if self.verdict == "same kernel":
            return "These are the same kernel."
        figure = f"{display.ratio(self.speedup, self.uncertainty)} as fast, {self.basis}"
        if self.unsure:
            return f"Unsure, but the second seems {figure}."
        if self.verdict not in ("faster", "slower"):
            return f"The second is {figure}, which is {self.verdict}."
        steps = [step for step in self.path if step.verdict == self.verdict]
        if len(self.path) == 1 or not steps:
            return f"The second is {figure}."
        most = (max if self.verdict == "faster" else min)(steps, key=lambda step: step.speedup)
        return f"The second is {figure}. The largest step is {most.parameter}, with {most.speedup:.2f}×."

    def figure(self) -> "Figure":
        from gemmlab.inspection.explanation import figures

        return figures.steps(self)

    def __repr__(self) -> str:
        return display.difference_text(self)

    def _repr_html_(self) -> str:
        return display.difference_html(self)
