"""Problems written for other tools to run: a `hipblaslt-bench --yaml` list, and Tensile's ProblemSizes."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import pandas as pd
import yaml

from gemmlab.errors import InputError, warn_caller
from gemmlab.files import PathLike, deliver
from gemmlab.formats.dtypes import amd_types
from gemmlab.formats.hipblaslt.columns import scale_modes
from gemmlab.formats.hipblaslt.options import completed, entry_line
from gemmlab.formats.safe_yaml import dump_yaml
from gemmlab.formats.tensile import blocks as tensile
from gemmlab.formats.tensile.releases import release_named
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import LEADING_COLUMNS, OPERATION_FEATURES, problems_of

Problems: TypeAlias = pd.DataFrame | Problem | Iterable[Problem]

ACTIVATIONS = ("relu", "gelu", "swish", "clamp", "sigmoid")
_BENCH_FEATURES: dict[str, dict[str, Any]] = {
    "bias": {"bias_vector": True},
    "scale_cd": {"scaleC": True, "scaleD": True}, "scale_alpha": {"scaleAlpha_vector": True},
    "swizzle_a": {"swizzle_a": True}, "swizzle_b": {"swizzle_b": True}, "aux": {"use_e": True},
    "gradient": {"gradient": True}, "amax": {"amaxD": True},
    **{name: {"activation_type": name} for name in ACTIVATIONS},
    "silu": {"activation_type": "swish"},
}  # fmt: skip


def write_bench_yaml(
    problems: Problems,
    path: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    release: str | None = None,
) -> str:
    """A list for `hipblaslt-bench --yaml`. Every entry also gets `settings`, such as `{"iters": 100}`.

    `{"algo_method": 1}` times every solution, and brings along the further settings that this takes in a list.
    `release` is "2024" or "2026", the year of your hipBLASLt. One name that it does not know fails the whole list.
    """
    named, lines = release_named(release), []
    lacks = named.bench_lacks
    for problem, features in _prepared(problems, partial(_bench_features, lacks), lambda dtype: dtype not in lacks):
        entry: dict[str, Any] = {"function": "matmul", "M": problem.m, "N": problem.n, "K": problem.k}
        entry |= {"batch_count": problem.batch, "transA": problem.trans[0], "transB": problem.trans[1]}
        entry |= {name: value for name, value in problem.to_dict().items() if name in (*LEADING_COLUMNS, "beta")}
        types = amd_types(problem.dtype, problem.out_dtype, None)
        types = {key: name.replace("_fnuz", named.bench_fnuz) for key, name in types.items()}
        scale = types["a_type"] if problem.dtype.startswith("cf") else types["compute_type"].replace("xf32", "f32")
        entry |= types | {"compute_type": f"c_{types['compute_type']}", "scale_type": scale}
        try:
            lines.append(f"- {entry_line(entry | features | completed(settings or {}))}")
        except (yaml.YAMLError, TypeError, ValueError):
            raise InputError(f"settings takes plain numbers and text, got {settings!r}.") from None
    return deliver("".join(dict.fromkeys(lines)), path, overwrite)


def write_problem_sizes(
    problems: Problems, path: PathLike | None = None, *, overwrite: bool = False, release: str | None = None
) -> str:
    """Tensile's ProblemSizes. A list of them holds for one problem type, so each stands under its own.

    `release` is "2024" or "2026", the year of your TensileLite. They spell the fp8 types differently.
    """
    named = release_named(release)
    known = tensile.features(named)
    prepared = _prepared(problems, lambda _: known, lambda dtype: tensile.letter(dtype, named) is not None)
    entries = tensile.benchmark_problems([(None, [problem for problem, _ in prepared])], named)
    return deliver(dump_yaml({"GlobalParameters": {}, "BenchmarkProblems": entries}), path, overwrite)


def _bench_features(lacks: Container[str], features: list[str]) -> Mapping[str, dict[str, Any]]:
    modes = scale_modes(features)
    scales = [name for name in features if modes and re.match("scale_ab|scale_[ab]_mode|rowwise|block_scale", name)]
    known = _BENCH_FEATURES | dict.fromkeys(scales, modes)
    return {name: keys for name, keys in known.items() if name not in lacks}


def _prepared(
    problems: Problems, words_for: Callable[[list[str]], Mapping[str, dict[str, Any]]], has_type: Callable[[str], bool]
) -> list[tuple[Problem, dict[str, Any]]]:
    """Each problem that the tool can run, with its features in the tool's words. Whatever is lost gets a warning."""
    prepared, notes = [], _guesses(problems)
    for problem in _listed(problems):
        features = epilogue_features(problem.epilogue)
        known = words_for(features)
        obstacles = [name for name in features if name in OPERATION_FEATURES]
        obstacles += [dtype for dtype in (problem.dtype, problem.out_dtype) if dtype and not has_type(dtype)]
        if obstacles:
            notes.append(f"Problems with {obstacles[0]!r} cannot be written, and are left out.")
            continue
        notes += [f"The feature {name!r} cannot be written, and is left out." for name in features if name not in known]
        prepared.append((problem, {key: value for name in features for key, value in known.get(name, {}).items()}))
    if not prepared:
        raise InputError(" ".join(["There is no problem with m, n and k to write.", *dict.fromkeys(notes)]))
    if notes:
        warn_caller(" ".join(dict.fromkeys(notes)))
    return prepared


def _guesses(problems: Problems) -> list[str]:
    if not isinstance(problems, pd.DataFrame):
        return []
    gaps = [name for name in ("dtype", "trans") if name not in problems or problems[name].isna().any()]
    return [f"Rows with no {name} are written as {getattr(Problem, name)}." for name in gaps]


def _listed(problems: Any) -> list[Problem]:
    if isinstance(problems, pd.DataFrame):
        return problems_of(problems)
    problems = getattr(problems, "problems", problems)  # a workload, a study or a config's search
    listed = list(problems) if isinstance(problems, Iterable) else [problems]
    if not all(isinstance(problem, Problem) for problem in listed):
        raise InputError(
            f"Expected a results table, a workload or a list of gl.Problem, got {type(problems).__name__}."
        )
    return listed
