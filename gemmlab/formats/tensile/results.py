"""Readers of what a Tensile run writes: the results CSV, the client's log and library logic."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.formats.roles import (
    OF_PROBLEM,
    OF_SOLUTION,
    WORK,
    add_further,
    add_unknown,
    how_to_say,
    only_where,
    settings,
)
from gemmlab.formats.safe_yaml import blame, line_of, load_yaml
from gemmlab.formats.sheet import Sheet, compact, each, frozen, has, is_set, sheets, spread_out, to_floats
from gemmlab.formats.source import MAX_DOCUMENT, MAX_SOLUTION_COLUMNS, Source
from gemmlab.formats.tensile.clock import in_gflops
from gemmlab.formats.tensile.names import NAMED_FIELDS, PARAMETERS, ProblemType, problem_fields
from gemmlab.gemm.table import COMPUTE_UNITS, KERNEL_NAME, LEADING_COLUMNS, PROBLEM_DETAIL, WINNER

# The results CSV has a line for each size, and a column of GFLOPS for each solution.

_SIZE_ORDER = {3: ("m", "n", "k"), 4: ("m", "n", "batch", "k")}  # Tensile's batch stands before K
_SIZE = re.compile(r"size[i-z]")
_ABOUT_THE_SIZE = re.compile(r"size[i-z]|ld[a-e]|gflops(percu)?|totalflops|winner.*|tilespercu|totalgranularity|gbpsbw")
_KERNEL_LIKE = re.compile(r"cij|kernel|custom|gemm|\dx\d|.{32}")
_RATE_STATUSES = np.array([None, "skipped", "failed"], object)  # of a rate, of 0 and of -1
COLUMN = "gemmlab_column"  # the place of a row's solution in the header; it does not stay in the table


def matches_csv(keys: list[str]) -> bool:
    return has(keys, "sizei", "sizej", "sizek")


def read_csv(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches_csv, max_columns=MAX_SOLUTION_COLUMNS):
        yield _csv_frame(sheet, source)


def _csv_frame(sheet: Sheet, source: Source) -> pd.DataFrame:
    problems, units = _problems(sheet), _compute_units(sheet, source)
    places = _solution_places(sheet)
    _add_further(sheet, problems, set(places))
    names = np.array([sheet.names[place] for place in places], object)
    kept = sheet.kept()
    rates, bad = to_floats(sheet.cells[kept][:, places], nan=np.inf)
    for i, j in np.argwhere(bad).tolist():
        cell = sheet.cells[kept[i], places[j]]
        source.report.leave_out(sheet.lines[kept[i]], f"the cell under {names[j]} is not a number", cell)
    if (np.isnan(rates) & ~bad).any():
        source.report.note("empty cells were not run, and have no row.")

    at, column = np.nonzero(~np.isnan(rates))
    row, rate = kept[at], rates[at, column]
    columns = {name: values[row] for name, values in problems.items()}
    kinds = [problem_fields(name) for name in names]
    if "dtype" not in source.options.defaults and not any("dtype" in kind for kind in kinds):
        source.report.note("no solution's name gives the type of its rows. Pass defaults={'dtype': 'f16'}, say.")
    columns |= {key: np.array([kind.get(key) for kind in kinds], object)[column] for key in NAMED_FIELDS}
    columns |= {
        "solution": names[column],
        "gflops": rate,
        "status": _RATE_STATUSES[(rate <= 0).astype(int) + (rate < 0)],
        COLUMN: column,
    }
    source.report.header = names.tolist()
    if (shared := pd.Series(names).duplicated(keep=False).to_numpy()).any():  # a short name omits some parameters
        columns[OF_SOLUTION] = only_where(shared, [f"column={at}" for at in range(len(names))])[column]
    if (rate < 0).any():
        columns["note"] = only_where(rate < 0, np.array(_NO_CAUSE, object))
    if "winnername" in sheet:
        columns[WINNER] = sheet.text("winnername")[row] == columns["solution"]
    if units is not None:
        columns |= {"gflops": rate * units[row], COMPUTE_UNITS: units[row]} | sheet.readings({"gflops_per_cu": rate})
    return pd.DataFrame(columns, copy=False)


def _add_further(sheet: Sheet, problems: dict[str, Any], solutions: set[int]) -> None:
    """The columns that are neither Tensile's own nor a solution's."""
    further = {sheet.names[at]: at for at in _unknown_places(sheet) if at not in solutions}
    for name, at in further.items():
        if not sheet.report.role_of(sheet.keys[at]):
            sheet.report.note(f"column {name!r} does not look like a solution. {how_to_say(name)}", warn=True)
    add_further(sheet, problems, further, lambda key, *_: "problem" if WORK.fullmatch(key) else "reading")


def _unknown_places(sheet: Sheet) -> list[int]:
    return [at for at, key in enumerate(sheet.keys) if key and not _ABOUT_THE_SIZE.fullmatch(compact(key))]


def _problems(sheet: Sheet) -> dict[str, Any]:
    sizes = [sheet.counts(key, required=True) for key in sorted(filter(_SIZE.fullmatch, map(compact, sheet.keys)))]
    if len(sizes) not in _SIZE_ORDER:  # a contraction, whose indices the file does not explain
        return {PROBLEM_DETAIL: each(lambda *size: "×".join(f"{extent:.0f}" for extent in size), *sizes)}
    return dict(zip(_SIZE_ORDER[len(sizes)], sizes, strict=True)) | {key: sheet.leading(key) for key in LEADING_COLUMNS}


def _solution_places(sheet: Sheet) -> list[int]:
    """A custom kernel may have any name, but a short one among Tensile's own names is some further statistic."""
    places = _unknown_places(sheet)
    if not any("cij" in sheet.keys[at] for at in places):
        return places
    doubtful = [at for at in places if not _KERNEL_LIKE.search(sheet.keys[at])]
    others = {at for at in doubtful if sheet.report.role_of(sheet.keys[at]) != "solution"}
    return [at for at in places if at not in others]


def _compute_units(sheet: Sheet, source: Source) -> Any:
    """What the cells of each line must be multiplied by, in a file of rates per compute unit."""
    if "gflopspercu" not in sheet:
        return None
    if COMPUTE_UNITS in source.options.defaults:
        return np.full(len(sheet), float(source.options.defaults[COMPUTE_UNITS]))
    flops, us, rate = (sheet.numbers(key, strict=False) for key in ("totalflops", "winnertimeus", "winnergflops"))
    if not (known := (flops > 0) & (us > 0) & (rate > 0)).any():
        raise source.error("its rates are per compute unit. Give their number, as in defaults={'compute_units': 304}.")
    return np.full(len(sheet), np.round(np.median(flops[known] / us[known] / rate[known]) / 1e3))


# A run with --cpu-only writes 1000.0 in every cell of a CSV with a header of its own.


def matches_untimed_csv(keys: list[str]) -> bool:
    return has(keys, "gflops", "size0", "size1", "size2", "solution_0")


def read_untimed_csv(source: Source) -> Iterator[pd.DataFrame]:
    source.report.note("Tensile ran without a GPU and made its rates up, so no row has one.", warn=True)
    for sheet in sheets(source, matches_untimed_csv, max_columns=MAX_SOLUTION_COLUMNS):
        sizes = [sheet.counts(key, required=True) for key in sheet.keys if re.fullmatch(r"size\d", key)]
        order = _SIZE_ORDER[3 if len(sizes) in (3, 7) else 4]  # the leading dimensions may follow
        problems = sheet.frame(dict(zip(order, sizes, strict=False)))
        source.report.header = names = [name for name in sheet.names if name.lower().startswith("solution_")]
        solutions = pd.DataFrame({"solution": names, COLUMN: range(len(names)), "status": "untimed"})
        yield problems.merge(solutions, how="cross")


# A cell of -1 has two meanings, and only the rest of the run's files can tell them apart.

_NO_CAUSE = "Tensile wrote -1: the result was wrong, or the solution does not apply to this size. Its log says which."
_CAUSES = {"wrong": "It failed Tensile's validation.", "skipped": "The solution does not apply to this size or GPU."}
ASSERTS = {"AssertFree0ElementMultiple": "m", "AssertFree1ElementMultiple": "n", "AssertSummationElementMultiple": "k"}


def unexplained(table: pd.DataFrame) -> NDArray[np.bool_]:
    return table["note"].isin([_NO_CAUSE]).to_numpy() if "note" in table else np.zeros(len(table), bool)


def explain_by_log(table: pd.DataFrame, log: pd.DataFrame) -> None:
    keys = ["solution", "m", "n", "k", "batch"]
    cells = pd.MultiIndex.from_frame(table[keys])
    for status in _CAUSES:
        _explain(table, cells.isin(pd.MultiIndex.from_frame(log.loc[log["status"] == status, keys])), status)


def explain_unvalidated(table: pd.DataFrame) -> None:
    """A run that checks nothing finds nothing wrong."""
    _explain(table, True, "skipped")


def explain_by_asserts(table: pd.DataFrame, parameters: pd.DataFrame) -> None:
    """`parameters` has a row for each of the table's, with the multiples that its solution requires."""
    for name, extent in ASSERTS.items():
        if name in parameters and extent in table and unexplained(table).any():
            multiple = pd.to_numeric(parameters[name], errors="coerce").to_numpy(float, na_value=1).clip(1)
            _explain(table, table[extent].to_numpy(float, na_value=0) % multiple > 0, "skipped")


def _explain(table: pd.DataFrame, rows: Any, status: str) -> None:
    if (rows := unexplained(table) & rows).any():
        table["status"], table["note"] = table["status"].mask(rows, status), table["note"].mask(rows, _CAUSES[status])


# The client's log has a line for each measurement, amid the output of the build.

_LOG_ROW = re.compile(r'(?!.*solution skipped)(\s*[\d.]+,\d+/\d|(.*,)?"\(\d+,)', re.IGNORECASE)  # progress, or sizes
_LOG_STATUSES = {
    "PASSED": None, "NO_CHECK": None, "FAILED": "wrong",
    "DID_NOT_SATISFY_ASSERTS": "skipped", "WRONG_HARDWARE": "skipped",
}  # fmt: skip
_VARIANTS = ("bias_type", "factor_dim", "activation_type")  # one size is run once for each of their values
_MONITORED = re.compile(r"gran|cu|mem|temp|clock|fan|power|freq|samples|gbps|bytes|time|flops|bw")
_LOG_COLUMNS = (
    *("run", "problem_progress", "solution_progress", "operation", "problem_sizes", "solution", "validation"),
    *("time_us", "gflops", "num_cus", "empty", "enqueue_time", *_VARIANTS),
)


def matches_log(keys: list[str]) -> bool:
    return has(keys, "problem_sizes", "solution", "validation")


def read_log(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches_log, is_row=_LOG_ROW.match):
        yield _log_frame(sheet)


def _log_frame(sheet: Sheet) -> pd.DataFrame:
    sizes = sheet.apply(_sizes, "problem_sizes", *_VARIANTS)
    sheet.reject(pd.isna(sizes), "is not a list of sizes", sheet.place("problem_sizes"))
    columns = spread_out(sizes, (*_SIZE_ORDER[4], PROBLEM_DETAIL))
    columns |= spread_out(sheet.apply(_kind, "operation", "solution"), NAMED_FIELDS)
    columns |= {
        "solution": sheet.text("solution"),
        "gflops": sheet.timing("gflops"),
        "us": sheet.timing("time_us"),
        "status": sheet.apply(lambda word: _LOG_STATUSES.get((word or "").upper(), "failed"), "validation"),
        COMPUTE_UNITS: sheet.leading("num_cus"),
    }
    first = sheet.place("solution") or 0
    others = sheet.others(_LOG_COLUMNS)
    unknown = {name: at for name, at in others.items() if at < first or not _MONITORED.search(sheet.keys[at])}
    readings = {sheet.keys[at]: sheet.numbers(at, strict=False) for name, at in others.items() if name not in unknown}
    add_unknown(sheet, columns, unknown, solution=first, results=sheet.place("validation") or first)
    return sheet.frame(columns | sheet.readings(readings))


def _kind(operation: str | None, solution: str | None) -> dict[str, Any]:
    return problem_fields(operation or "") | problem_fields(solution or "")


def _sizes(text: str | None, *variants: str | None) -> dict[str, Any] | None:
    if not text or not re.fullmatch(r"[\[(\s]+\d{1,15}([\]\[(),\s]+\d{1,15})+[\])\s]+", text):
        return None
    extents = [int(extent) for extent in re.findall(r"\d+", text)]
    details = [f"{name}={value}" for name, value in zip(_VARIANTS, variants, strict=True) if is_set(value)]
    if len(extents) not in _SIZE_ORDER:  # a group, or a contraction
        return {PROBLEM_DETAIL: " ".join([text, *details])}
    return dict(zip(_SIZE_ORDER[len(extents)], extents, strict=True)) | {PROBLEM_DETAIL: " ".join(details) or None}


# Library logic has the solutions with all their parameters, and the one chosen for each size.

# The older layout is a list in this order, and the newer a mapping with these keys.
_SECTIONS = (
    *("MinimumRequiredVersion", "ScheduleName", "ArchitectureName", "DeviceNames", "ProblemType", "Solutions"),
    *("IndexOrder", "ExactLogic", "RangeLogic", "TileSelectionIndices", "PerfMetric"),
)
_OF_THE_WORK = ("ComputeDataType", "UseBias", "Sparse", "MXBlockA", "MXBlockB", "DataTypeMXSA", "DataTypeMXSB")
# A solution's other hundred fields are derived from these.
_KEPT = ("MacroTile0", "MacroTile1", "MatrixInstruction", "MIWaveGroup", "LocalSplitU", *PARAMETERS)


def recognises_logic(head: str) -> bool:
    begins = re.search(r"""^\[?[-\s{"']{0,40}MinimumRequiredVersion["']?:""", head, re.M)
    return bool(begins) and not recognises_config(head)


def recognises_config(head: str) -> bool:
    return bool(re.search(r"^(BenchmarkProblems|GlobalParameters|ForkParameters):", head, re.M))


def read_logic(source: Source) -> Iterator[pd.DataFrame]:
    logic = _sections(source)
    with blame(source.name, line_of(logic["ProblemType"], "OperationType")):
        kind = ProblemType.of(logic["ProblemType"])
    solutions = _solutions(logic)
    common: dict[str, Any] = {"dtype": kind.dtype, "out_dtype": kind.out_dtype, "trans": kind.trans}
    epilogue = "+".join(kind.features)
    if str(logic["ProblemType"].get("UseScaleAB")).lower() == "vector":
        epilogue = epilogue.replace("scale_ab", "scale_ab+rowwise")
    common |= {"epilogue": epilogue or None} | _device(logic, source)
    stated = {key: frozen(logic["ProblemType"].get(key)) for key in _OF_THE_WORK}
    common[OF_PROBLEM] = settings({key: [value] for key, value in stated.items()})[0]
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
    frame = pd.DataFrame([common | row for row in rows], dtype=object)
    yield in_gflops(frame, scale, source) if "gflops" in frame and scale else frame


def _sections(source: Source) -> dict[str, Any]:
    document = load_yaml(source.text(), source=source.name, lines=True, limit=MAX_DOCUMENT)
    logic = dict(zip(_SECTIONS, document, strict=False)) if isinstance(document, list) else document
    match logic:
        case {"ProblemType": {"DataType": int() | str()}, "Solutions": list(solutions)}:
            if all(isinstance(each, dict) for each in solutions) and isinstance(logic.get("ExactLogic") or [], list):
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
