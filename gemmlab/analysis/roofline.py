"""Each problem's best rate against what the device's arithmetic and memory allow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.scores import SIZES, Scores, noted, score
from gemmlab.errors import InputError
from gemmlab.gemm.ceilings import cached_ceilings, is_bare_host
from gemmlab.gemm.device import Device, recognise
from gemmlab.gemm.dtypes import FP8_RESULT, bytes_of, is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.table import COMPUTE_UNITS, records_of
from gemmlab.text import counted, listed

_COLUMNS = ["intensity", "peak_gflops", "bandwidth_gbs"]


def roofline(table: pd.DataFrame, device: Device | str | None = None) -> pd.DataFrame:
    """Each problem's winning row, with its `intensity` in FLOPs a byte and, where the device is known, its roof.

    Intensity counts each matrix once, the least that can move. `roof_gflops` is the lower of the peak rate and
    intensity × bandwidth, `bound` says which, and `efficiency` is the share of it reached.
    `device` is a Device or a predefined part's name; by default the table's own labels are looked up.
    This machine's CPU has its measured ceilings, with the bandwidth of the nearest level that holds the matrices.
    """
    return roofline_of(score(table), device_of(device))


def device_of(device: Device | str | None) -> Device | None:
    return device if device is None or isinstance(device, Device) else Device.named(device)


def roofline_of(scores: Scores, spec: Device | None) -> pd.DataFrame:
    best = scores.winner[scores.winner >= 0]
    result = scores.rows(best)
    result["gflops"] = scores.values("gflops")[best]
    problems = records_of(scores.problems.iloc[scores.problem[best]])
    labels = {problem.get("device") for problem in problems}
    if spec and len(labels) > 1:
        names = sorted(str(label or "one with no name") for label in labels)
        raise InputError(f"The table has several devices: {listed(names)}. Select one's rows.")
    specs = {label: spec or recognise(str(label)) for label in labels}

    figures = [(_intensity(problem), *_limits(problem, specs[problem.get("device")])) for problem in problems]
    result[_COLUMNS] = np.array(figures, dtype=float).reshape(-1, len(_COLUMNS))
    result = result[result["intensity"].notna() & result["gflops"].notna()].copy()
    memory = result["intensity"] * result["bandwidth_gbs"]
    result["roof_gflops"] = roof = np.minimum(memory, result["peak_gflops"])
    result["efficiency"] = result["gflops"] / roof
    result["bound"] = pd.Series(np.where(memory < result["peak_gflops"], "memory", "compute"), result.index, object)
    result["bound"] = result["bound"].where(roof.notna())

    notes = []
    if left_out := len(scores.problems) - len(result):
        notes.append(f"Left out for lack of a valid timing, sizes or a type: {counted(left_out, 'problem')}.")
    if roofless := int(roof.isna().sum()):
        notes.append(
            f"No roof is known for {counted(roofless, 'problem')}: "
            "pass device= with a peak for the type and a bandwidth. "
            "For this machine's CPU, measure them once with the target's ceilings(dtype)."
        )
    if (result["efficiency"] > 1).any():
        notes.append("A rate lies above its roof: the data stayed in cache, or this is not the device's spec.")
    drawn = result[roof.notna()].reindex(columns=["device", "dtype", "peak_gflops", "bandwidth_gbs"]).drop_duplicates()
    sources = [_source(spec, *ceiling) for ceiling in drawn.itertuples(index=False)]
    return noted(result, notes, ceilings=tuple(dict.fromkeys(sources)))


def _source(given: Device | None, label: Any, dtype: str, peak: float, bandwidth: float) -> str:
    """A sentence that gives one roof, and says where its figures come from."""
    spec = given or recognise(str(label))
    roof = f"The ceilings of {peak:,.0f} GFLOPS in {dtype} and {bandwidth:,.6g} GB/s"
    if spec is None or is_bare_host(spec):
        return f"{roof} were measured on this machine, for the nearest level that holds the matrices."
    figures = "data-sheet figures, without sparsity, of" if spec in Device.predefined() else "the figures given for"
    chosen = "" if given else f", as “{label}” names that part"
    sentence = f"{roof} are {figures} the {spec.name}{chosen}."
    if (whole := spec.peak(dtype.removeprefix("c"))) and peak < whole:
        sentence += f" The peak is scaled to the {peak / whole:.0%} of its compute units in use."
    return sentence


def _intensity(problem: Mapping[str, Any]) -> float:
    if not problem.keys() >= {*SIZES, "dtype"}:
        return np.nan
    flops = (8 if str(problem["dtype"]).startswith("cf") else 2) * math.prod(float(problem[name]) for name in SIZES)
    return flops / _moved_bytes(problem) if flops else np.nan


def _moved_bytes(problem: Mapping[str, Any]) -> float:
    """For one matrix of the batch."""
    m, n, k = (float(problem[name]) for name in SIZES)
    a, _, b = str(problem["dtype"]).replace("i8x4", "i8").partition("/")
    out = str(problem.get("out_dtype", FP8_RESULT if is_fp8(a) else a))
    passes = 2 if problem.get("beta") else 1  # C is read as well as D written
    rows = m / 2 if Epilogue.parse(str(problem.get("epilogue"))).gated else m
    return m * k * bytes_of(a) + k * n * bytes_of(b or a) + passes * rows * n * bytes_of(out)


def _limits(problem: Mapping[str, Any], spec: Device | None) -> tuple[float, float]:
    if spec is None or is_bare_host(spec):
        measured = cached_ceilings(str(problem.get("device")), str(problem.get("dtype")), spec.cores if spec else ())
        if not measured or not problem.keys() >= {*SIZES}:
            return np.nan, np.nan
        level = measured.level(problem.get("batch", 1) * _moved_bytes(problem))
        return measured.peak_gflops, measured.bandwidth_gbs[level]
    dtype = str(problem.get("dtype")).removeprefix("c")
    # A partition of a GPU has a share of its compute units, but which share of its bandwidth is not known.
    share = min(problem.get(COMPUTE_UNITS, np.inf) / spec.compute_units, 1) if spec.compute_units else 1
    return (spec.peak(dtype) or np.nan) * share, spec.bandwidth_gbs or np.nan
