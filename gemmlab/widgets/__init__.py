"""The workbench: four linked views of a study, and one of benchmark files."""

from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.bench import BenchExplorer
from gemmlab.widgets.forks import ForkEditor
from gemmlab.widgets.lab import Lab
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.stepper import GenerationStepper

__all__ = ["AssemblyInspector", "BenchExplorer", "ForkEditor", "GenerationStepper", "Lab", "ParetoExplorer"]
