"""Tensile's library logic: solutions with all their parameters, and the one chosen for each size."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gemmlab.formats.safe_yaml import line_of, load_yaml
from gemmlab.formats.sheet import frozen
from gemmlab.formats.source import MAX_DOCUMENT, Source
from gemmlab.formats.tensile.names import PARAMETERS
from gemmlab.formats.tensile.types import ProblemType
from gemmlab.gemm.table import COMPUTE_UNITS, KERNEL_NAME, WINNER

# The older layout is a list in this order, and the newer a mapping with these keys.
_SECTIONS = (
    *("MinimumRequiredVersion", "ScheduleName", "ArchitectureName", "DeviceNames", "ProblemType", "Solutions"),
    *("IndexOrder", "ExactLogic", "RangeLogic", "TileSelectionIndices", "PerfMetric"),
)
# A solution's other hundred fields are derived from these.
_KEPT = ("MacroTile0", "MacroTile1", "MatrixInstruction", "MIWaveGroup", "LocalSplitU", *PARAMETERS)


def recognises(head: str) -> bool:
    return bool(re.search(r"""^\[?[-\s{"']{0,40}MinimumRequiredVersion["']?:""", head, re.M)) and not is_config(head)


def is_config(head: str) -> bool:
    return bool(re.search(r"^(BenchmarkProblems|GlobalParameters):", head, re.M))


def read(source: Source) -> Iterator[pd.DataFrame]:
    logic = _sections(source)
    kind, solutions = ProblemType.of(logic["ProblemType"]), _solutions(logic)
    common: dict[str, Any] = {"dtype": kind.dtype, "out_dtype": kind.out_dtype, "trans": kind.trans}
    common |= {"epilogue": "+".join(kind.features) or None} | _device(logic, source)
    scale = 1
    if logic.get("PerfMetric") == "CUEfficiency" and not (scale := common[COMPUTE_UNITS] or 0):
        source.report.note("its rates are per compute unit, and need defaults={'compute_units': N}.", warn=True)

    rows, entries = [], logic.get("ExactLogic") or []
    for at, entry in enumerate(entries):
        match entry:
            case [list(size), [int(index), int(rate) | float(rate)]] if index in solutions and _fits(size, kind):
                rows.append(kind.extents(size) | {"gflops": rate * scale, WINNER: True} | solutions[index])
            case _:
                source.report.leave_out(line_of(entries, at), "not [size, [a solution's index, GFLOPS]]", str(entry))
    if not entries:
        source.report.note("it has no table of sizes, so each solution is a row without one.")
        rows = list(solutions.values())
    elif idle := len(solutions) - len({row["solution"] for row in rows}):
        source.report.note(f"{idle:,} solution(s) are chosen for no size, and have no row.")
    yield pd.DataFrame([common | row for row in rows], dtype=object)


def _sections(source: Source) -> dict[str, Any]:
    document = load_yaml(source.text(), source=source.name, lines=True, limit=MAX_DOCUMENT)
    logic = dict(zip(_SECTIONS, document, strict=False)) if isinstance(document, list) else document
    match logic:
        case {"ProblemType": {"DataType": int() | str()}, "Solutions": list(solutions)} if all(
            isinstance(solution, dict) for solution in solutions
        ) and isinstance(logic.get("ExactLogic") or [], list):
            return logic
    raise source.error("library logic needs a problem type with a DataType, a list of solutions and a list of sizes.")


def _device(logic: dict[str, Any], source: Source) -> dict[str, Any]:
    stated = logic.get("ArchitectureName")
    stated = stated if isinstance(stated, dict) else {"Architecture": stated, "CUCount": logic.get("CUCount")}
    units = stated.get("CUCount") if isinstance(stated.get("CUCount"), int) else None
    name = stated.get("Architecture")
    return {"device": name and str(name), COMPUTE_UNITS: units or source.options.defaults.get(COMPUTE_UNITS)}


def _solutions(logic: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    """By their index, which holds only within this file and so is not the library's `solution_index`."""
    defaults = logic["DefaultSolution"] if isinstance(logic.get("DefaultSolution"), dict) else {}
    names = [str(each.get("SolutionNameMin") or each.get("CustomKernelName") or "") for each in logic["Solutions"]]
    uses, solutions = Counter(names), {}
    for at, (name, stated) in enumerate(zip(names, logic["Solutions"], strict=True)):
        fields = defaults | stated
        index = fields["SolutionIndex"] if isinstance(fields.get("SolutionIndex"), int) else at
        identity = {"solution": name if name and uses[name] == 1 else f"{name} #{index}".strip()}
        identity[KERNEL_NAME] = frozen(fields.get("KernelNameMin"))
        solutions[index] = identity | {key: frozen(fields[key]) for key in _KEPT if key in fields}
    return solutions


def _fits(size: list[Any], kind: ProblemType) -> bool:
    whole = all(type(extent) is int and extent < 2**53 for extent in size)
    return whole and len(size) >= len(kind.roles) > 0 and min(size[: len(kind.roles)]) >= 0
