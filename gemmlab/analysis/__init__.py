"""Questions about a results table, each with a figure. They serve a study's table and a file's alike."""

from gemmlab.analysis.figures.fronts import plot_pareto
from gemmlab.analysis.pareto import pareto

__all__ = ["pareto", "plot_pareto"]
