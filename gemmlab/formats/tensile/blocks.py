"""Problems as the entries of Tensile's BenchmarkProblems: a problem type, then blocks with their sizes."""

from collections.abc import Iterable, Sequence
from typing import Any

from gemmlab.errors import UnsupportedError
from gemmlab.formats.tensile.names import FEATURES, LETTERS
from gemmlab.formats.tensile.releases import Release
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES
from gemmlab.search.genes import key

Forks = list[dict[str, Any]] | None  # what stands under ForkParameters

# Tensile's defaults time one cold launch with the host's clock.
TIMING = {"KernelTime": True, "NumWarmups": 10, "EnqueuesPerSync": 20}

_LETTERS = {dtype: letter for letter, dtype in LETTERS.items()}
_LIBRARY_ACTIVATIONS = ("relu", "gelu")  # every release builds these into a kernel of the type hipblaslt_all


def letter(dtype: str, release: Release) -> str | None:
    newest = _LETTERS.get(dtype)
    return release.letters.get(newest, newest) if newest else None


def features(release: Release) -> dict[str, dict[str, Any]]:
    """The keys of a problem type for each feature. Without an ActivationType, Tensile drops the activation."""
    known: dict[str, dict[str, Any]] = {feature: {name: True} for name, feature in FEATURES.items()}
    for name in ("block_scale", *OPERATION_FEATURES):  # a problem does not say enough about these
        known.pop(name, None)
    known |= {"bias": {"UseBias": 1}, "scale_alpha": {"UseScaleAlphaVec": 1}}
    known |= {"scale_ab": {"UseScaleAB": "Scalar"}, "rowwise": {"UseScaleAB": "Vector"}}
    for name in ("activation", *release.activations):
        family = "hipblaslt_all" if name in ("activation", *_LIBRARY_ACTIVATIONS) else "all"
        known[name] = {"Activation": True, "ActivationType": family}
    return known


def obstacle(problem: Problem, release: Release) -> str | None:
    """The type or feature for which the problem cannot be written."""
    types = [dtype for dtype in (problem.dtype, problem.out_dtype) if dtype and letter(dtype, release) is None]
    known = features(release)
    return next(iter(types + [name for name in epilogue_features(problem.epilogue) if name not in known]), None)


def problem_type(problem: Problem, release: Release) -> dict[str, Any]:
    """It leaves out a feature that the release does not have."""
    dtype = problem.dtype.replace("xf32", "f32")
    compute = {"i8": "i32"}.get(dtype, dtype if dtype in ("f64", "cf32", "cf64") else "f32")
    result = problem.result_type if is_fp8(dtype) else problem.out_dtype or dtype
    kind: dict[str, Any] = {"OperationType": "GEMM"}
    for name, each in ("DataType", dtype), ("DestDataType", result), ("ComputeDataType", compute):
        kind[name] = letter(each, release)
        if kind[name] is None:
            raise UnsupportedError(f"{release.title} has no type {each}.")
    kind |= {"HighPrecisionAccumulate": compute != dtype, "UseBeta": True, "Batched": True}
    for side, storage in zip("AB", problem.trans, strict=True):
        kind[f"Transpose{side}"] = storage != "N"
        if storage == "C":
            kind[f"ComplexConjugate{side}"] = True
    if problem.dtype == "xf32":
        kind["F32XdlMathOp"] = "X"
    known = features(release)
    for name in epilogue_features(problem.epilogue):
        kind |= known.get(name, {})
    if "UseBias" in kind and is_fp8(dtype):  # the default list has the inputs' type, at which the writer ends the run
        kind["BiasDataTypeList"] = [kind["ComputeDataType"].lower()]
    return kind


def epilogue_arguments(problem: Problem, release: Release) -> list[dict[str, Any]]:
    """What follows ProblemSizes: the type of bias, without which the run ends, and the activation to time."""
    names, arguments = epilogue_features(problem.epilogue), list[dict[str, Any]]()
    if "bias" in names:
        arguments.append({"BiasTypeArgs": [problem_type(problem, release)["ComputeDataType"].lower()]})
    if activations := [release.activations[name] for name in names if name in release.activations]:
        arguments.append({"ActivationArgs": [[{"Enum": activations[0]}]]})
    return arguments


def problem_sizes(problems: Iterable[Problem], *, batched: bool = True) -> dict[str, Any]:
    sizes = dict.fromkeys(_exact(problem, batched) for problem in problems)
    return {"ProblemSizes": [{"Exact": list(size)} for size in sizes]}


def _exact(problem: Problem, batched: bool) -> tuple[int, ...]:
    size = (problem.m, problem.n, problem.batch, problem.k) if batched else (problem.m, problem.n, problem.k)
    leading = (problem.stored("d")[2], problem.ldc or problem.m, problem.stored("a")[2], problem.stored("b")[2])
    packed = (problem.m, problem.m, problem.stored("a")[0], problem.stored("b")[0])
    return size if leading == packed else size + leading


def benchmark_problems(searches: Iterable[tuple[Forks, Sequence[Problem]]], release: Release) -> list[list[Any]]:
    """A block for each search and kind of problem. Those of one problem type share an entry.

    Tensile numbers the results within an entry, so two entries of one type would overwrite each other's.
    """
    entries: dict[Any, list[Any]] = {}
    for forks, problems in searches:
        alike: dict[str, list[Problem]] = {}
        for problem in problems:
            kind = problem_type(problem, release)
            alike.setdefault(repr([key(kind), epilogue_arguments(problem, release)]), []).append(problem)
        for served in alike.values():
            kind = problem_type(served[0], release)
            final = [problem_sizes(served), *epilogue_arguments(served[0], release)]
            entries.setdefault(key(kind), [kind]).append({"ForkParameters": forks, "BenchmarkFinalParameters": final})
    return list(entries.values())
