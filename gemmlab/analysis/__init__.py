"""Questions about a results table, each with a figure. They serve a study's table and a file's alike."""

from gemmlab.analysis.baseline import versus
from gemmlab.analysis.changes import changes
from gemmlab.analysis.compare import compare, regressions
from gemmlab.analysis.cover import cover
from gemmlab.analysis.figures import plot_compare, plot_cover, plot_importance, plot_pareto, plot_roofline, plot_winners
from gemmlab.analysis.importance import importance
from gemmlab.analysis.pareto import pareto
from gemmlab.analysis.report import summary
from gemmlab.analysis.roofline import roofline
from gemmlab.analysis.winners import winners

__all__ = [
    "changes",
    "compare",
    "cover",
    "importance",
    "pareto",
    "plot_compare",
    "plot_cover",
    "plot_importance",
    "plot_pareto",
    "plot_roofline",
    "plot_winners",
    "regressions",
    "roofline",
    "summary",
    "versus",
    "winners",
]
