"""gemmlab: write, search, check and read GEMM kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gemmlab import aliases
from gemmlab.version import __version__ as __version__

if TYPE_CHECKING:
    from gemmlab import analysis as analysis
    from gemmlab import formats as formats
    from gemmlab import samples as samples
    from gemmlab import search as search
    from gemmlab import torch as torch
    from gemmlab import widgets as widgets
    from gemmlab.analysis.compare import compare as compare
    from gemmlab.analysis.cover import cover as cover
    from gemmlab.analysis.html_report import report as report
    from gemmlab.analysis.narrowing import narrow as narrow
    from gemmlab.analysis.pareto import pareto as pareto
    from gemmlab.errors import GemmlabError as GemmlabError
    from gemmlab.errors import MachineError as MachineError
    from gemmlab.formats.assembly.listing import read_listing as read_listing
    from gemmlab.formats.bench import read_bench as read_bench
    from gemmlab.formats.definitions import read_definition as read_definition
    from gemmlab.formats.definitions import read_workload as read_workload
    from gemmlab.formats.definitions import write_definition as write_definition
    from gemmlab.formats.tensile.config import read_config as read_config
    from gemmlab.gemm.device import Device as Device
    from gemmlab.gemm.problem import Problem as Problem
    from gemmlab.gemm.table import problems_of as problems_of
    from gemmlab.gemm.workload import Run as Run
    from gemmlab.gemm.workload import Workload as Workload
    from gemmlab.inspection.explanation import explain as explain
    from gemmlab.library import Library as Library
    from gemmlab.search.space import SearchSpace as SearchSpace
    from gemmlab.study import Study as Study
    from gemmlab.study import tune as tune
    from gemmlab.study.workload_run import run_workload as run_workload
    from gemmlab.targets.external.custom import CustomTarget as CustomTarget
    from gemmlab.targets.external.hipblaslt import run_bench as run_bench
    from gemmlab.targets.external.replay import ReplayTarget as ReplayTarget
    from gemmlab.targets.registry import target as target

# Names load on first use, so a measuring process never pays for pandas or SciPy.
_HOMES = {
    "CustomTarget": "targets.external.custom",
    "Device": "gemm.device",
    "GemmlabError": "errors",
    "MachineError": "errors",
    "Library": "library",
    "Problem": "gemm.problem",
    "ReplayTarget": "targets.external.replay",
    "Run": "gemm.workload",
    "SearchSpace": "search.space",
    "Study": "study",
    "Workload": "gemm.workload",
    "compare": "analysis.compare",
    "cover": "analysis.cover",
    "narrow": "analysis.narrowing",
    "explain": "inspection.explanation",
    "pareto": "analysis.pareto",
    "problems_of": "gemm.table",
    "read_bench": "formats.bench",
    "read_config": "formats.tensile.config",
    "read_definition": "formats.definitions",
    "read_listing": "formats.assembly.listing",
    "read_workload": "formats.definitions",
    "report": "analysis.html_report",
    "run_bench": "targets.external.hipblaslt",
    "run_workload": "study.workload_run",
    "target": "targets.registry",
    "tune": "study",
    "write_definition": "formats.definitions",
}
_PACKAGES = ("analysis", "formats", "samples", "search", "widgets")
__all__ = list(_HOMES)
aliases.install()


def __getattr__(name: str) -> Any:
    if name in (*_PACKAGES, "torch"):  # which dir() leaves out, as it needs PyTorch
        return import_module(f"gemmlab.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gemmlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gemmlab.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PACKAGES})
