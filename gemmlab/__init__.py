"""gemmlab: write, search, check and read GEMM kernels."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so a measuring process never pays for pandas or SciPy.
_HOMES = {
    "CustomTarget": "targets.custom",
    "GemmlabError": "errors",
    "Library": "library",
    "Problem": "problem",
    "ReplayTarget": "targets.replay",
    "SearchSpace": "search.space",
    "Study": "study",
    "compare": "analysis.compare",
    "cover": "analysis.cover",
    "pareto": "analysis.pareto",
    "read_bench": "formats.bench",
    "read_config": "formats.tensile_config",
    "target": "targets.registry",
    "tune": "study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gemmlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gemmlab.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
