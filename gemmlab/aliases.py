"""The import paths that releases had, for the modules that hold public names and have moved since."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "gemmlab.analysis.figures.causes": "gemmlab.analysis.figures",
    "gemmlab.analysis.figures.fronts": "gemmlab.analysis.figures",
    "gemmlab.analysis.figures.rankings": "gemmlab.analysis.figures",
    "gemmlab.device": "gemmlab.gemm.device",
    "gemmlab.formats.hipblaslt_override": "gemmlab.formats.hipblaslt.override",
    "gemmlab.formats.tensile_config": "gemmlab.formats.tensile.config",
    "gemmlab.problem": "gemmlab.gemm.problem",
    "gemmlab.runs": "gemmlab.study.workload_run",
    "gemmlab.table": "gemmlab.gemm.table",
    "gemmlab.targets.custom": "gemmlab.targets.external.custom",
    "gemmlab.targets.hipblaslt_bench": "gemmlab.targets.external.hipblaslt",
    "gemmlab.targets.replay": "gemmlab.targets.external.replay",
    "gemmlab.workload": "gemmlab.gemm.workload",
}


class _Finder(MetaPathFinder, Loader):
    """An old path gives the very module that is at the new one. Nothing is imported until it is asked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_Finder())
