"""Carry out a run: each problem of a workload, on its own data, at each thread count, on the pinned cores."""

import json
import os
import subprocess
import sys
from contextlib import closing
from typing import Any

import pandas as pd

from gemmlab.errors import GemmlabError, InputError, MachineError, UnsupportedError
from gemmlab.files import PathLike
from gemmlab.formats.definitions import read_definition
from gemmlab.gemm.device import Device, is_host
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import FIXED_COLUMNS, declare_readings
from gemmlab.gemm.workload import Run, Workload
from gemmlab.search.space import Candidate
from gemmlab.study.study import tune
from gemmlab.targets.base import Target
from gemmlab.targets.isolated import killed
from gemmlab.targets.registry import target as make_target
from gemmlab.targets.run_worker import load
from gemmlab.targets.toolchain import STOPPED_FROM_OUTSIDE

_READINGS = ("threads", "cores", "error", "run")
_SLOWEST_FLOPS = 1e8  # a worker that has not managed this rate, after two minutes' grace, has hung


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
                job = {"files": files, "input_data": workload.input_data, "tolerance": workload.tolerance}
                row = {"device": target.device, "basis": "measured", "calls": weight, "threads": threads, "run": run.id}
                rows.append(problem.to_dict() | row | _result(target, problem, budget, job))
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


def _result(target: Target, problem: Problem, budget: int | None, job: dict[str, Any]) -> dict[str, Any]:
    try:
        target.require(problem)
    except GemmlabError as error:
        return {"status": "skipped", "note": str(error)}
    if (candidate := _choose(target, problem, budget)) is None:
        return {"status": "failed", "note": "no candidate solved it"}
    target.close()  # its idle workers must not share the cores with the timing
    job = job | {"target": target.recipe(), "problem": problem.to_dict(), "candidate": candidate}
    return {"solution": target.solution(candidate), **_in_worker(problem, job), **candidate}


def _choose(target: Target, problem: Problem, budget: int | None) -> Candidate | None:
    if budget is None:
        return next(iter(target.starts(problem)), None)
    study = tune([problem], target=target, budget=budget)
    return next((study.candidate(solution) for solution in study.best()["solution"].dropna()), None)


def _in_worker(problem: Problem, job: dict[str, Any]) -> dict[str, Any]:
    """A process for each timing, so that a crash costs one row and the caller's own threads are never pinned."""
    # The worker's BLAS serves only as the reference, and its idle threads would spin during the timing.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command, limit = [sys.executable, "-Pm", "gemmlab.targets.run_worker"], 120 + problem.flops / _SLOWEST_FLOPS
    try:
        done = subprocess.run(command, input=json.dumps(job), env=env, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return {"status": "timeout", "note": f"no result within {limit:.0f} s"}
    if -done.returncode in STOPPED_FROM_OUTSIDE:
        raise killed(-done.returncode)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        return {"status": "failed", "note": last or f"the worker ended with status {done.returncode}"}
    result = json.loads(done.stdout.splitlines()[-1])
    if "machine" in result:
        raise MachineError(result["machine"])
    return result
