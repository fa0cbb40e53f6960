"""Tensile's tuning configs: read one into searches, and write it back with a narrower space."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, unknown
from gemmlab.files import PathLike, name_of, read_text, write_text
from gemmlab.formats.safe_yaml import MAX_BYTES, YamlError, blame, dump_yaml, line_of, load_yaml
from gemmlab.formats.tensile.names import FEATURES, ProblemType
from gemmlab.formats.tensile.space import COMMON, FORK, entries_of, read_space, write_space
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES
from gemmlab.search.space import SearchSpace

_FINAL = "BenchmarkFinalParameters"
_RETIRED = ("InitialSolutionParameters", "BenchmarkForkParameters", "JoinParameters", "BenchmarkJoinParameters")
_TOP_KEYS = ("BenchmarkProblems", "GlobalParameters", "Backend", "LibraryLogic", "LibraryClient", "TestParameters")
_BLOCK_KEYS = (COMMON, FORK, _FINAL, "CustomKernels", *_RETIRED)
_TYPE_KEYS = (
    *("OperationType", "DataType", "DataTypeA", "DataTypeB", "DataTypeE", "DestDataType", "ComputeDataType"),
    *("TransposeA", "TransposeB", "Batched", "ComplexConjugateA", "ComplexConjugateB", "F32XdlMathOp"),
    *("UseBeta", "HighPrecisionAccumulate", "ActivationType", "ActivationHPA", *FEATURES),
)


@dataclass(frozen=True)
class Search:
    """One block of a config: a space to search on some problems."""

    space: SearchSpace
    custom_kernels: list[str]
    line: int | None
    _kind: ProblemType = field(repr=False)
    _sizes: list["Sizes"] = field(repr=False)

    @cached_property
    def problems(self) -> list[Problem]:
        """The distinct problems. Each one's `epilogue` names all that sets it apart from a plain GEMM."""
        return list(dict.fromkeys(self._kind.problem(size) for sizes in self._sizes for size in sizes))

    @property
    def operation(self) -> str:
        """`GEMM`, or the name of what is not one, such as `sparse GEMM` or `contraction`."""
        return self._kind.operation

    @property
    def epilogue(self) -> list[str]:
        """The features that can be left out without changing the operation."""
        return [feature for feature in self._kind.features if feature not in OPERATION_FEATURES]

    @property
    def plain_problems(self) -> list[Problem]:
        """The problems without those features. Another operation stays marked, for a target to refuse."""
        marks = "+".join(feature for feature in self._kind.features if feature in OPERATION_FEATURES)
        return [replace(problem, epilogue=marks or None) for problem in self.problems]


@dataclass(frozen=True)
class Config:
    """A tuning config. `document` is all of the YAML, with the keys that mean nothing to us."""

    searches: list[Search]
    backend: str
    backend_settings: dict[str, Any]
    document: dict[str, Any] = field(repr=False)
    source: str

    def with_space(self, index: int, space: SearchSpace | Mapping[str, Sequence[Any]]) -> "Config":
        """A copy in which one search has another space, or new lists for the parameters named."""
        places = [(i, j) for i, group in enumerate(self.document["BenchmarkProblems"]) for j in _blocks(group)]
        if not isinstance(index, int) or not -len(places) <= index < len(places):
            raise InputError(f"{self.source} has searches 0 to {len(places) - 1}, got {index!r}.")
        if not isinstance(space, SearchSpace):
            space = self.searches[index].space.replace(space)
        groups = [list(group or ()) for group in self.document["BenchmarkProblems"]]
        i, j = places[index]
        groups[i][j] = write_space(groups[i][j], space)
        document = self.document | {"BenchmarkProblems": groups}
        if self.backend_settings.get("weights"):
            document["Backend"] = self._reweighted(self.searches[index].space, space)
        return _Reader(self.source).config(document)

    def to_yaml(self) -> str:
        """YAML for Tensile. Comments are not kept."""
        return dump_yaml(self.document)

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        write_text(path, self.to_yaml(), overwrite=overwrite)

    def _reweighted(self, old: SearchSpace, new: SearchSpace) -> dict[str, Any]:
        """Weights go by position in a list, so they must follow the values that remain."""
        before, after = ({**s.parameters, **{f"group_{i}": g for i, g in enumerate(s.groups)}} for s in (old, new))

        def follow(entry: Any) -> Any:
            if not isinstance(entry, dict):
                return entry
            kept = dict(entry)
            for name, weights in entry.items():
                if isinstance(weights, list) and len(weights) == len(before.get(name, ())):
                    if name in after and all(value in before[name] for value in after[name]):
                        kept[name] = [weights[before[name].index(value)] for value in after[name]]
                    else:
                        del kept[name]
                        warnings.warn(f"The weights of {name} no longer fit its values and are left out.", stacklevel=2)
            return kept

        weights = self.backend_settings["weights"]
        weights = (
            [kept for entry in weights if (kept := follow(entry))] if isinstance(weights, list) else follow(weights)
        )
        return self.document["Backend"] | {"Config": self.backend_settings | {"weights": weights or None}}


def read_config(path: PathLike) -> Config:
    """Read a Tensile tuning config. Its `searches` are its blocks, in file order."""
    return parse_config(read_text(path, limit=MAX_BYTES), source=name_of(path))


def parse_config(text: str, *, source: str = "config") -> Config:
    """As `read_config`, from text. A fault raises YamlError, which has the `line` and the `reason`."""
    reader = _Reader(source)
    config = reader.config(load_yaml(text, source=source, lines=True))
    for note in reader.notes:
        warnings.warn(note, stacklevel=3)
    return config


def _blocks(group: Any) -> list[int]:
    return [index for index, block in enumerate(group or ()) if index and block is not None]


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.notes: list[str] = []
        self.sizes = 0

    def config(self, document: Any) -> Config:
        if not isinstance(document, dict):
            logic = isinstance(document, list) and "MinimumRequiredVersion" in str(document[:1])
            hint = "This is library logic: open it with gl.read_bench." if logic else "It needs BenchmarkProblems."
            raise YamlError(self.source, None, f"not a Tensile tuning config. {hint}")
        self.check_spelling(document, _TOP_KEYS)
        groups = document.get("BenchmarkProblems")
        searches = list(self.searches(groups)) if isinstance(groups, list) else []
        if not searches:
            raise self.error(document, "BenchmarkProblems", "BenchmarkProblems must list [problem type, block, ...].")
        return Config(searches, *self.backend(document), document, self.source)

    def searches(self, groups: list[Any]) -> Iterator[Search]:
        for index, group in enumerate(groups):
            if group is None:
                continue
            if not isinstance(group, list) or not group or not isinstance(group[0], dict):
                raise self.error(
                    groups, index, "each entry of BenchmarkProblems is a list: a problem type, then blocks."
                )
            kind = self.problem_type(group[0])
            for at in _blocks(group):
                if not isinstance(block := group[at], dict):
                    raise self.error(group, at, f"a block is a mapping with {FORK} and {_FINAL}.")
                yield self.search(block, kind)

    def problem_type(self, keys: dict[str, Any]) -> ProblemType:
        self.check_spelling(keys, _TYPE_KEYS, vital=("DataType", "TransposeA", "TransposeB", "Batched"))
        if keys.get("DataType") is None:
            raise self.error(keys, "DataType", "the problem type needs a DataType, such as S, D, H or B.")
        with blame(self.source, line_of(keys)):
            kind = ProblemType.of(keys)
            kind.problem([1] * len(kind.roles))
        return kind

    def search(self, block: dict[str, Any], kind: ProblemType) -> Search:
        self.check_spelling(block, _BLOCK_KEYS)
        for name in _RETIRED:
            if block.get(name):
                self.note(line_of(block, name), f"Tensile no longer runs {name}. It is kept, but is not searched.")
        kernels = block.get("CustomKernels") or []
        kernels = [str(name) for name in (kernels if isinstance(kernels, list) else [kernels])]
        return Search(read_space(block, self.source), kernels, line_of(block), kind, self.problem_sizes(block, kind))

    def problem_sizes(self, block: dict[str, Any], kind: ProblemType) -> list["Sizes"]:
        found: dict[str, list[Sizes]] = {form: [] for form in _SIZE_READERS}
        for form, entry, line in self.size_entries(block):
            if form == "MinStride":  # it enlarges Tensile's buffers, not its problems
                continue
            if not kind.roles or (form not in found and not kind.is_gemm):
                self.note(line, f"this size of a {kind.operation} has no m, n and k. It is kept, but is no problem.")
                continue
            with blame(self.source, line):
                if form not in found:
                    raise InputError(unknown("kind of size", form, [*found, "MinStride"]))
                found[form].append(_SIZE_READERS[form](entry, kind))
                self.sizes += found[form][-1].count()
                if self.sizes > MAX_SIZES:
                    raise InputError(
                        f"with this {form} the file passes the limit of {MAX_SIZES:,} sizes. Take larger steps."
                    )
        return [sizes for listed in found.values() for sizes in listed]

    def size_entries(self, block: dict[str, Any]) -> Iterator[tuple[Any, Any, int | None]]:
        # The oldest configs give their sizes among the common parameters.
        for section in (_FINAL, COMMON):
            entries = list(entries_of(block, section, self.source))
            lists = [value for name, value, _ in entries if name == "ProblemSizes"]
            for sizes in lists:
                yield from entries_of({"ProblemSizes": sizes}, "ProblemSizes", self.source)
            if lists:
                return
            for name, _, line in entries:
                if name in _SIZE_READERS or _likely(name, ["ProblemSizes"]):
                    raise YamlError(self.source, line, f"{name!r} stands where `- ProblemSizes:` belongs.")

    def backend(self, document: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        backend = document.get("Backend")
        if backend is None:
            return "tensile", {}
        if isinstance(backend, dict):
            self.check_spelling(backend, ("Name", "Config"))
            name, settings = backend.get("Name"), backend.get("Config") or {}
            if isinstance(name, str) and name.strip() and isinstance(settings, dict):
                return name.strip().lower(), _plain(settings)
        raise self.error(document, "Backend", "write it as Backend: {Name: Ductile, Config: {pop_size: 64}}.")

    def check_spelling(self, keys: dict[str, Any], known: Sequence[str], vital: Sequence[str] | None = None) -> None:
        """Unknown keys are kept, but one that is nearly an absent key would silently change the search."""
        for name in keys:
            meant = None if name in known else _likely(name, [each for each in known if each not in keys])
            if meant and (vital is None or meant in vital):
                raise self.error(keys, name, f"unknown key {name!r}. Did you mean {meant!r}?")
            if meant:
                self.note(line_of(keys, name), f"unknown key {name!r} is kept. Did you mean {meant!r}?")

    def error(self, container: Any, key: Any, reason: str) -> YamlError:
        return YamlError(self.source, line_of(container, key), reason)

    def note(self, line: int | None, reason: str) -> None:
        self.notes.append(str(YamlError(self.source, line, reason)))


def _likely(name: Any, known: Sequence[str]) -> str | None:
    by_case = {each.lower(): each for each in known}
    close = get_close_matches(str(name).lower(), by_case, n=1, cutoff=0.85)
    return by_case[close[0]] if close else None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


# ProblemSizes: Exact and Range

MAX_SIZES = 1_000_000  # in one file
_EXACT_KEYS = ("sizes", "stridesA", "stridesB", "stridesC", "stridesD", "count")


@dataclass(frozen=True)
class Sizes:
    """A product of dimensions. Each is a list of values, or the number of the dimension that it copies."""

    dimensions: tuple[Sequence[int] | int, ...]

    def count(self) -> int:
        return math.prod(len(values) for values in self.dimensions if not isinstance(values, int))

    def __iter__(self) -> Iterator[list[int]]:
        """M varies fastest."""
        lists = [[0] if isinstance(values, int) else values for values in reversed(self.dimensions)]
        for backwards in itertools.product(*lists):
            size = list(reversed(backwards))
            for at, source in enumerate(self.dimensions):
                if isinstance(source, int):
                    size[at] = size[source]
            yield size


def _exact(entry: Any, kind: ProblemType) -> Sizes:
    size = _from_mapping(entry, kind) if isinstance(entry, dict) else entry
    count = len(kind.roles)
    if not _whole_numbers(size) or len(size) not in (count, count + 4) or min(size[:count], default=0) < 0:
        form = {"mnbk": "[M, N, batch, K]", "mnk": "[M, N, K] unless the problem type has Batched: True"}
        raise InputError(
            f"Exact takes {count} whole numbers, {form.get(kind.roles, 'one per index')}, "
            f"and then optionally ldd, ldc, lda and ldb; got {str(entry)[:80]}."
        )
    return Sizes(tuple([value] for value in size))


def _ranged(entry: Any, kind: ProblemType) -> Sizes:
    count = len(kind.roles)
    if not isinstance(entry, list) or not 1 <= len(entry) <= count + 4:
        raise InputError(
            f"Range takes a descriptor for each of {count} dimensions, such as [[64, 64, 256], 0, [1], 0]."
        )
    dimensions: list[Sequence[int] | int] = []
    for at, descriptor in enumerate(entry + [0] * (count - len(entry))):
        if not isinstance(descriptor, int):
            dimensions.append(_range_values(descriptor, signed=at >= count))
        elif 0 <= descriptor < at or (at < descriptor < len(entry) and isinstance(entry[descriptor], list)):
            dimensions.append(descriptor)
        else:
            raise InputError(
                f"In a Range a bare number copies another dimension, and dimension {at} cannot copy {descriptor}. "
                f"For the size {descriptor}, write [{descriptor}]."
            )
    return Sizes(tuple(dimensions))


def _range_values(descriptor: Any, signed: bool) -> Sequence[int]:
    if not _whole_numbers(descriptor) or not 1 <= len(descriptor) <= 4 or (descriptor[0] < 0 and not signed):
        raise InputError(
            "A Range descriptor is [size], [first, last], [first, step, last] or [first, step, growth, last] "
            f"in whole numbers; got {str(descriptor)[:80]}."
        )
    value, last = descriptor[0], descriptor[-1]
    step = descriptor[1] if len(descriptor) > 2 else value
    growth = descriptor[2] if len(descriptor) > 3 else 0
    if value >= last:  # Tensile always runs the first size
        return [value]
    if step < 0 or growth < 0 or step == growth == 0:
        raise InputError(f"The Range descriptor {descriptor} never reaches {last}. Give it a positive step.")
    values = range(value, min(last + 1, value + step * (MAX_SIZES + 1)), step) if not growth else []
    while isinstance(values, list) and value <= last and len(values) <= MAX_SIZES:
        values.append(value)
        value, step = value + step, step + growth
    return values


def _from_mapping(entry: dict[str, Any], kind: ProblemType) -> Any:
    for name in entry:
        if name not in _EXACT_KEYS and not str(name).startswith("pad"):
            raise InputError(unknown("key of Exact", name, _EXACT_KEYS))
    size = entry.get("sizes")
    if not isinstance(size, list) or len(size) != len(kind.roles):
        return size
    strides = [entry.get(f"strides{matrix}") for matrix in "DCAB"]
    return size + [each[1] if isinstance(each, list) and len(each) > 1 else -1 for each in strides]


def _whole_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


_SIZE_READERS = {"Range": _ranged, "Exact": _exact}  # Tensile runs them in this order
