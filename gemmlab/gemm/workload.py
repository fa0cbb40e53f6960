"""Workloads, which say what to run, and runs, which say where. Both are frozen and have stable ids."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gemmlab import host
from gemmlab.checks import checked_counts, checked_rate, checked_tags, checked_text
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.device import Device, stable_id
from gemmlab.gemm.problem import Problem
from gemmlab.text import counted

INPUT_DATA = ("random", "zeros")
ARRAYS = ("a", "b", "c", "expected")

Files = Mapping[str, str | os.PathLike[str]]


@dataclass(frozen=True, init=False)
class Workload:
    """Problems with a weight each, such as calls in one pass of a model, and the data to run them on.

    `files` gives, for each problem or by problem, .npy files under the keys a, b, c and expected. An input without
    a file is `input_data`: random or zeros. `tolerance` is the error allowed, as a share of the largest expected
    value; by default it follows from the type. A problem that is listed twice is kept once, with both weights.
    """

    name: str
    problems: tuple[Problem, ...]
    weights: tuple[float, ...]
    tags: tuple[str, ...]
    source: str | None
    input_data: str
    tolerance: float | None
    _files: tuple[tuple[tuple[str, str], ...], ...]

    def __init__(
        self,
        name: str,
        problems: Iterable[Problem],
        *,
        weights: Iterable[float] | None = None,
        tags: Iterable[str] = (),
        source: str | None = None,
        input_data: str = "random",
        files: Sequence[Files | None] | Mapping[Problem, Files] | None = None,
        tolerance: float | None = None,
    ) -> None:
        listed = list(problems) if isinstance(problems, Iterable) else [problems]
        if not listed or not all(isinstance(problem, Problem) for problem in listed):
            raise InputError(f"Workload {name!r} needs a list of one or more gl.Problem.")
        if input_data not in INPUT_DATA:
            raise InputError(unknown("input_data", input_data, INPUT_DATA))
        if isinstance(files, Mapping):
            if strays := [problem for problem in files if problem not in listed]:
                raise InputError(f"files maps each problem to its files, and {strays[0]!r} is not one of the problems.")
            files = [files.get(problem) for problem in listed]

        total: dict[Problem, float] = {}
        paths: dict[Problem, tuple[tuple[str, str], ...]] = {}
        rows = zip(listed, _each("weights", weights, listed, 1), _each("files", files, listed, None), strict=True)
        for problem, weight, own in rows:
            total[problem] = total.get(problem, 0) + checked_rate("A weight", weight)
            if paths.setdefault(problem, tidy := _paths(problem, own, input_data)) != tidy:
                raise InputError(f"{problem} is listed twice with different files. Make two workloads.")
        vars(self).update(
            name=checked_text("A workload's name", name),
            problems=tuple(total),
            weights=tuple(total.values()),
            tags=checked_tags(tags),
            source=None if source is None else checked_text("A workload's source", source),
            input_data=input_data,
            tolerance=None if tolerance is None else checked_tolerance(tolerance),
            _files=tuple(paths.values()),
        )

    @property
    def files(self) -> tuple[dict[str, str], ...]:
        """Each problem's files, as absolute paths."""
        return tuple(map(dict, self._files))

    @property
    def id(self) -> str:
        """Files count by name alone, so that a workload keeps its id when its folder moves."""
        return stable_id(self.name, self.to_dict(os.path.basename))

    def replace(self, **changes: Any) -> "Workload":
        """A copy with some of the arguments changed."""
        names = ("name", "problems", "weights", "tags", "source", "input_data", "files", "tolerance")
        return Workload(**{name: getattr(self, name) for name in names} | changes)

    def to_dict(self, path: Any = str) -> dict[str, Any]:
        """The fields that are set, as JSON values. `path` spells each file's path."""
        problems = [
            problem.to_dict()
            | {"weight": int(weight) if weight.is_integer() else weight}
            | {array: path(file) for array, file in files}
            for problem, weight, files in zip(self.problems, self.weights, self._files, strict=True)
        ]
        fields = {"name": self.name, "tags": list(self.tags) or None, "source": self.source}
        rest = {"input_data": self.input_data, "tolerance": self.tolerance, "problems": problems}
        return {name: value for name, value in (fields | rest).items() if value is not None}

    def __repr__(self) -> str:
        return f"<Workload {self.id}: {counted(len(self.problems), 'problem')}>"

    def __str__(self) -> str:
        return f"{self.name}[{','.join(self.tags)}]" if self.tags else self.name


@dataclass(frozen=True)
class Run:
    """A workload on a device, once for each thread count. n threads use the first n of the device's pinned cores."""

    workload: Workload
    device: Device
    threads: tuple[int, ...] = (1,)
    _: KW_ONLY
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.workload, Workload) or not isinstance(self.device, Device):
            raise InputError("A run takes a gl.Workload and then a gl.Device, such as gl.Device.host().")
        threads, cores = checked_counts("threads", self.threads), self.device.cores
        if not threads:
            raise InputError("threads needs at least one count, such as [1, 4].")
        if cores and max(threads) > len(cores):
            raise InputError(f"{max(threads)} threads need as many cores, but {self.device} pins only {list(cores)}.")
        vars(self).update(threads=threads, tags=checked_tags(self.tags))

    @property
    def id(self) -> str:
        return stable_id(self.workload.name, self.to_dict(os.path.basename))

    def to_dict(self, path: Any = str) -> dict[str, Any]:
        parts = {"device": self.device.to_dict(), "workload": self.workload.to_dict(path)}
        return ({"tags": list(self.tags)} if self.tags else {}) | {"threads": list(self.threads)} | parts

    def __str__(self) -> str:
        return f"{self.workload} on {self.device} at {', '.join(map(str, self.threads))} threads"


def checked_tolerance(value: Any) -> float:
    return 0.0 if value == 0 and not isinstance(value, bool) else checked_rate("tolerance", value)


def _each(what: str, values: Any, problems: Sequence[Problem], default: Any) -> list[Any]:
    if values is None:
        return [default] * len(problems)
    listed = list(values) if isinstance(values, Iterable) else [values]
    if len(listed) != len(problems):
        raise InputError(f"{what} needs one entry for each of the {len(problems)} problems, and has {len(listed)}.")
    return listed


def _paths(problem: Problem, files: Any, input_data: str) -> tuple[tuple[str, str], ...]:
    files = {} if files is None else files
    if not isinstance(files, Mapping):
        raise InputError(f"A problem's files look like {{'a': 'a.npy', 'b': 'b.npy'}}; got {files!r}.")
    for array, path in files.items():
        if array not in ARRAYS:
            raise InputError(unknown("array", array, ARRAYS))
        if not isinstance(path, str | os.PathLike) or not os.fspath(path).lower().endswith(".npy"):
            raise InputError(f"{array} must be the path of a .npy file, got {path!r}.")
    if "c" in files and not problem.beta:
        raise InputError(f"{problem} has a file for c but no beta, so C would never be read.")
    needed = {"a", "b", "c"} if problem.beta else {"a", "b"}
    if "expected" in files and input_data == "random" and (missing := sorted(needed - files.keys())):
        raise InputError(f"{problem} has an expected output but random inputs. Give files for {', '.join(missing)}.")
    return tuple((array, os.path.abspath(host.expand_home(files[array]))) for array in ARRAYS if array in files)
