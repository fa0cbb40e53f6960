"""Readers and writers of other tools' files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmlab.formats.hipblaslt.override import write_override as write_override
    from gemmlab.formats.own_csv import write_csv as write_csv
    from gemmlab.formats.problem_lists import write_bench_yaml as write_bench_yaml
    from gemmlab.formats.problem_lists import write_problem_sizes as write_problem_sizes
    from gemmlab.formats.report import ReadWarning as ReadWarning

# Names load on first use, so reading a config or a definition never pays for pandas.
_HOMES = {
    "ReadWarning": "report",
    "write_bench_yaml": "problem_lists",
    "write_csv": "own_csv",
    "write_override": "hipblaslt.override",
    "write_problem_sizes": "problem_lists",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
