"""Workload runs: each problem of a workload, on its own data, at each thread count, on the pinned cores."""

import os
from contextlib import closing
from typing import Any

import pandas as pd

from gemmlab.errors import GemmlabError, InputError, UnsupportedError
from gemmlab.files import PathLike
from gemmlab.formats.definitions import read_definition
from gemmlab.gemm.device import Device, is_host
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.readings import declare_readings
from gemmlab.gemm.table import FIXED_COLUMNS
from gemmlab.gemm.workload import Run, Workload
from gemmlab.search.space import Candidate
from gemmlab.study.study import tune
from gemmlab.targets.base import Job, Target
from gemmlab.targets.operand_files import load
from gemmlab.targets.registry import target as make_target

_READINGS = ("threads", "cores", "error", "run")


def run_workload(run: Run | Workload | PathLike, *, budget: int | None = None) -> pd.DataFrame:
    """The results table of a run, or of its YAML file: a row for each thread count and problem.

    Each problem gets the target's first choice of kernel or, with `budget`, the best of that many candidates.
    A bare workload runs on one thread of the host. `cores` holds those on which the timing threads were allowed.
    """
    run = _checked(run)
    workload, rows = run.workload, []
    for threads in run.threads:
        with closing(_target(run.device, threads)) as target:
            for problem, weight, files in zip(workload.problems, workload.weights, workload.files, strict=True):
                operands = {"files": files, "input_data": workload.input_data, "tolerance": workload.tolerance}
                row = {"device": target.device, "basis": "measured", "calls": weight, "threads": threads, "run": run.id}
                rows.append(problem.to_dict() | row | _result(target, problem, budget, operands))
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*FIXED_COLUMNS, *table.columns])))
    declare_readings(table, _READINGS)
    return table


def _checked(given: Any) -> Run:
    """Refuse now whatever would otherwise fail after minutes of measuring."""
    run = read_definition(given) if isinstance(given, str | os.PathLike) else given
    run = Run(run, Device.host()) if isinstance(run, Workload) else run
    if not isinstance(run, Run):
        raise InputError(f"Expected a gl.Run, a gl.Workload or the path of one, got {type(run).__name__}.")
    device = run.device
    if device.kind != "cpu":
        raise UnsupportedError(f"A run counts CPU threads, and {device} is a GPU. Pass workload.problems to gl.tune.")
    if not is_host(device):
        raise UnsupportedError(f"The run is for {device}, and this is {Device.host()}. Use gl.Device.host() here.")
    _target(device, max(run.threads)).require_device()
    for problem, files in zip(run.workload.problems, run.workload.files, strict=True):
        for array, path in files.items():
            load(problem, array, path)
    return run


def _target(device: Device, threads: int) -> Target:
    name = "cpu" if device.architecture == Device.host().architecture else device.architecture
    return make_target(name, threads=threads, cores=device.cores[:threads])


def _result(target: Target, problem: Problem, budget: int | None, operands: dict[str, Any]) -> dict[str, Any]:
    try:
        target.require(problem)
    except GemmlabError as error:
        return {"status": "skipped", "note": str(error)}
    if (candidate := _choose(target, problem, budget)) is None:
        return {"status": "failed", "note": "no candidate solved it"}
    result = target.measure_on_operands(Job(problem, candidate, operands=operands))
    if result.status == "ok":
        figures = {name: getattr(result, name) for name in ("gflops", "us", "spread", "disturbed")} | dict(result.costs)
    else:
        figures = {"note": result.note}
    return {"solution": target.solution(candidate), "status": result.status, **figures, **result.readings, **candidate}


def _choose(target: Target, problem: Problem, budget: int | None) -> Candidate | None:
    if budget is None:
        return next(iter(target.starts(problem)), None)
    study = tune([problem], target=target, budget=budget)
    return next((study.candidate(solution) for solution in study.best()["solution"].dropna()), None)
