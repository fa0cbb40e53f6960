"""Tensile's tuning configs: read one into searches, and write it back with a narrower space."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, nearest_spelling, unknown, warn_caller
from gemmlab.files import PathLike, encoding_of, head_of, name_of, read_text, write_text
from gemmlab.formats.safe_yaml import MAX_BYTES, LinedDict, YamlError, blame, dump_yaml, line_of, load_yaml, read_yaml
from gemmlab.formats.tensile.names import FEATURES, ProblemType, operation_type, timed_epilogues
from gemmlab.formats.tensile.sizes import MAX_SIZES, SIZE_READERS, Sizes, default_sizes, with_problems
from gemmlab.formats.tensile.space import COMMON, FORK, RETIRED, entries_of, read_space, without_retired, write_space
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES
from gemmlab.search.space import SearchSpace, genes
from gemmlab.text import counted

_PROBLEMS, _TYPE, _FINAL = "BenchmarkProblems", "ProblemType", "BenchmarkFinalParameters"
# Even with this key misspelt, a config goes to the reader that can say so.
_MARKS = re.compile(
    r"""(^|[{,])\s*["']?(Bench\w*Prob\w*|(Global|Fork|BenchmarkCommon)Parameters)["']?\s*:""", re.M | re.I
)
_TOP_KEYS = (_PROBLEMS, "GlobalParameters", "Backend", "LibraryLogic", "LibraryClient", "TestParameters")
_BLOCK_KEYS = (COMMON, FORK, _FINAL, "CustomKernels", *RETIRED)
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
    kind: ProblemType = field(repr=False)
    _sizes: list[Sizes] = field(repr=False)
    number: int  # among all the blocks of the file, from 0
    place: tuple[int, int] = field(repr=False)  # of its entry in BenchmarkProblems, and within that entry
    # The YAML itself, with the keys that mean nothing to us.
    block: dict[str, Any] = field(repr=False)
    problem_type: dict[str, Any] = field(repr=False)
    global_parameters: dict[str, Any] = field(repr=False)

    @property
    def final_parameters(self) -> list[dict[str, Any]]:
        """The sizes, and what else is timed on each of them: BiasTypeArgs, ActivationArgs and so on."""
        return [{name: value} for name, value, _ in entries_of(self.block, _FINAL, "block")]

    @property
    def title(self) -> str:
        """As in "f16 NN bias, 23 sizes, 3,072 combinations"."""
        kind = " ".join([self.kind.dtype, self.kind.trans, "+".join(self.kind.features)]).strip()
        return f"{kind}, {counted(len(self.problems), 'size')}, {counted(self.space.size, 'combination')}"

    @cached_property
    def problems(self) -> list[Problem]:
        """The distinct problems. Each one's `epilogue` names all that sets it apart from a plain GEMM."""
        return list(dict.fromkeys(self.kind.problem(size) for sizes in self._sizes for size in sizes))

    @property
    def operation(self) -> str:
        """`GEMM`, or the name of what is not one, such as `sparse GEMM` or `contraction`."""
        return self.kind.operation

    @property
    def epilogue(self) -> list[str]:
        """The features that can be left out without changing the operation."""
        return [feature for feature in self.kind.features if feature not in OPERATION_FEATURES]

    @property
    def plain_problems(self) -> list[Problem]:
        """The problems without those features. Another operation stays marked, for a target to refuse."""
        marks = "+".join(feature for feature in self.kind.features if feature in OPERATION_FEATURES)
        return [replace(problem, epilogue=marks or None) for problem in self.problems]

    @property
    def timed_problems(self) -> list[Problem]:
        """Each size with each epilogue that Tensile would time on it, spelled out, and with its result's type."""
        epilogues = timed_epilogues(self.kind.features, self.problem_type, self.final_parameters)
        result = self.kind.out_dtype if is_fp8(self.kind.dtype) else None
        return [replace(p, epilogue=each, out_dtype=p.out_dtype or result) for p in self.problems for each in epilogues]


@dataclass(frozen=True)
class Config:
    """A tuning config. `document` is all of the YAML, with the keys that mean nothing to us."""

    searches: list[Search]
    backend: str
    backend_settings: dict[str, Any]
    document: dict[str, Any] = field(repr=False)
    source: str
    text: str = field(default="", repr=False, compare=False)  # as it was read, before any edit
    _encoding: tuple[str, str] = field(default=("utf_8", ""), repr=False, compare=False)
    _sizes: list[Any] | None = field(default=None, repr=False)  # from the alternate format's second file

    def search(self, block: int) -> Search:
        """One block, counted from 0."""
        count = len(self.searches)
        if isinstance(block, bool) or not isinstance(block, Integral) or not -count <= int(block) < count:
            raise InputError(f"{self.source} has searches 0 to {count - 1}, got {block!r}.")
        return self.searches[block]

    def with_space(self, index: int, space: SearchSpace | Mapping[str, Sequence[Any]]) -> "Config":
        """A copy in which one search has another space, or new lists for the parameters named."""
        search = self.search(index)
        if not isinstance(space, SearchSpace):
            space = search.space.replace(space)
        config = self._with_block(search, write_space(search.block, space))
        if not self.backend_settings.get("weights"):
            return config
        backend = self._reweighted(search.space, space)
        return replace(config, document=config.document | {"Backend": backend}, backend_settings=backend["Config"])

    def with_problems(self, index: int, problems: Sequence[Problem]) -> "Config":
        """A copy in which one search has these sizes. They must have its types and transposes."""
        search = self.search(index)
        if set(problems) == set(search.problems):
            return self
        block = {_FINAL: [{"ProblemSizes": default_sizes(search.kind)}]} | search.block
        section = _section_of_sizes(search.block) or _FINAL
        entries = [{name: value} for name, value, _ in entries_of(block, section, self.source)]
        old = [size for entry in entries for size in _listed(entry.get("ProblemSizes"))]
        place = next((at for at, entry in enumerate(entries) if "ProblemSizes" in entry), 0)
        entries = [entry for entry in entries if "ProblemSizes" not in entry]
        entries.insert(place, {"ProblemSizes": with_problems(old, search.kind, problems)})
        return self._with_block(search, search.block | {section: entries})

    def _with_block(self, search: Search, block: dict[str, Any]) -> "Config":
        if block == search.block:
            return self
        sizes = _Reader(self.source).problem_sizes(block, search.kind)
        changed = replace(search, block=block, space=read_space(block, self.source), _sizes=sizes)
        searches = [changed if each is search else each for each in self.searches]
        return replace(self, searches=searches, document=self._document_with(search, block))

    def _document_with(self, search: Search, block: dict[str, Any]) -> dict[str, Any]:
        if not _is_alternate(self.document):
            groups, (entry, at) = [group and list(group) for group in self.document[_PROBLEMS]], search.place
            groups[entry][at : at + 1] = [block]  # a problem type that stood alone gets its first block
            return self.document | {_PROBLEMS: groups}
        if block[_FINAL] == search.block[_FINAL]:
            return self.document | {name: value for name, value in block.items() if name != _FINAL}
        # The alternate format has no place for sizes, so it becomes the usual one.
        rest = {name: value for name, value in self.document.items() if name not in (_TYPE, COMMON, FORK)}
        return rest | {_PROBLEMS: [[search.problem_type, block]]}

    def to_yaml(self) -> str:
        """YAML for Tensile: the text that was read, changed only where the config was."""
        from gemmlab.formats.yaml_edit import edited  # nothing else needs ruamel.yaml, which is slow to load

        groups = [group and list(group) for group in self.document.get(_PROBLEMS, ())]
        for group in filter(None, groups):
            group[1:] = [block and without_retired(block) for block in group[1:]]
        document = self.document | {_PROBLEMS: groups} if groups else self.document
        return edited(self.text, document, source=self.source) if self.text else dump_yaml(document)

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """The file has the encoding and the line endings of the one that was read."""
        codec, mark = self._encoding
        write_text(path, mark + self.to_yaml(), overwrite=overwrite, codec=codec)

    def to_dict(self) -> dict[str, Any]:
        """As JSON, for a study's file."""
        return {"source": self.source, "text": self.to_yaml(), "encoding": list(self._encoding), "sizes": self._sizes}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Config":
        """Whatever there was to warn of was said when the file was first read."""
        text, source, (codec, mark) = stored["text"], stored["source"], stored["encoding"]
        config = _Reader(source, stored.get("sizes")).config(load_yaml(text, source=source, lines=True))
        return replace(config, text=text, _encoding=(codec, mark))

    def _reweighted(self, old: SearchSpace, new: SearchSpace) -> dict[str, Any]:
        """Weights go by position in a list, so they must follow the values that remain."""
        before, after = genes(old), genes(new)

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
                        warn_caller(f"The weights of {name} no longer fit its values and are left out.")
            return kept

        weights = self.backend_settings["weights"]
        weights = (
            [kept for entry in weights if (kept := follow(entry))] if isinstance(weights, list) else follow(weights)
        )
        return self.document["Backend"] | {"Config": self.backend_settings | {"weights": weights or None}}


def read_config(path: PathLike, *, sizes: PathLike | None = None) -> Config:
    """Read a Tensile tuning config. Its `searches` are its blocks, in file order.

    `sizes` is the second file of a config in Tensile's alternate format, which has ProblemType at the top.
    """
    text = read_text(path, limit=MAX_BYTES, newline="")
    config = parse_config(text, source=name_of(path), sizes=sizes)
    if sizes is not None and not _is_alternate(config.document):
        raise InputError(f"{config.source} has its own sizes. Only one with {_TYPE} at the top takes a second file.")
    return replace(config, _encoding=encoding_of(path, text))


def is_config(path: Any) -> bool:
    """Whether a path is that of a file which means to be a tuning config."""
    return bool(_MARKS.search(head_of(path)))


def as_config(config: Config | PathLike) -> Config:
    return config if isinstance(config, Config) else read_config(config)


def parse_config(text: str, *, source: str = "config", sizes: PathLike | None = None) -> Config:
    """As `read_config`, from text. A fault raises YamlError, which has the `line` and the `reason`."""
    reader = _Reader(source) if sizes is None else _Reader(source, _read_sizes(sizes), name_of(sizes))
    config = replace(reader.config(load_yaml(text, source=source, lines=True)), text=text)
    for note in reader.notes:
        warn_caller(note)
    return config


def _read_sizes(path: PathLike) -> list[Any]:
    if not isinstance(sizes := read_yaml(path, lines=True), list):
        raise YamlError(name_of(path), None, "a file of sizes is a list, such as `- Exact: [512, 512, 1, 1024]`.")
    return sizes


def _is_alternate(document: Mapping[str, Any]) -> bool:
    """What Tensile runs with --alternate-format: the keys of one problem type and one block, at the top."""
    return _PROBLEMS not in document and bool(document.keys() & {_TYPE, COMMON, FORK})


def _section_of_sizes(block: Mapping[str, Any]) -> str | None:
    """The oldest configs give their sizes among the common parameters."""
    entries = ((section, name) for section in (_FINAL, COMMON) for name, _, _ in entries_of(block, section, "block"))
    return next((section for section, name in entries if name == "ProblemSizes"), None)


class _Reader:
    """`listed_sizes` are those of the alternate format's second file."""

    def __init__(self, source: str, listed_sizes: list[Any] | None = None, sizes_source: str | None = None) -> None:
        self.source, self.listed_sizes, self.sizes_source = source, listed_sizes, sizes_source or source
        self.notes: list[str] = []
        self.sizes = 0

    def config(self, document: Any) -> Config:
        if not isinstance(document, dict):
            logic = isinstance(document, list) and "MinimumRequiredVersion" in str(document[:1])
            hint = "This is library logic: open it with gl.read_bench." if logic else "It needs BenchmarkProblems."
            raise YamlError(self.source, None, f"not a Tensile tuning config. {hint}")
        self.check_spelling(document, _TOP_KEYS)
        groups = [self.alternate(document)] if _is_alternate(document) else document.get(_PROBLEMS)
        settings = document.get("GlobalParameters")
        settings = _plain(settings) if isinstance(settings, dict) else {}
        searches = list(self.searches(groups, settings)) if isinstance(groups, list) else []
        if not searches:
            raise self.error(document, _PROBLEMS, f"{_PROBLEMS} must list [problem type, block, ...].")
        return Config(searches, *self.backend(document), document, self.source, _sizes=_plain(self.listed_sizes))

    def alternate(self, document: dict[str, Any]) -> list[Any]:
        """The entry of BenchmarkProblems that Tensile makes of the alternate format."""
        self.check_spelling(document, (_TYPE, COMMON, FORK, "GroupForkParameters"), vital=(_TYPE, COMMON, FORK))
        if not isinstance(kind := document.get(_TYPE), dict):
            reason = f"it needs {_PROBLEMS}, or in the alternate format a {_TYPE} with keys such as DataType."
            raise self.error(document, _TYPE, reason)
        for name in [name for name in (_FINAL, "ProblemSizes", "CustomKernels") if document.get(name)]:
            self.note(line_of(document, name), f"in the alternate format Tensile takes no notice of {name}.")
        if self.listed_sizes is None:
            reason = "it has no sizes, since the alternate format keeps them in a second file. Name that file too: "
            self.note(None, reason + "gl.read_config(config, sizes=path), or --sizes for `gemmlab tune` and `narrow`.")
        block = LinedDict((name, document[name]) for name in (COMMON, FORK) if name in document)
        block.lines = {name: line for name in (_TYPE, *block) if (line := line_of(document, name))}
        block[_FINAL] = [{"ProblemSizes": self.listed_sizes or []}]
        return [kind, block]

    def searches(self, groups: list[Any], settings: dict[str, Any]) -> Iterator[Search]:
        numbers = itertools.count()
        for index, group in enumerate(groups):
            if group is None:
                continue
            if not isinstance(group, list) or not group or not isinstance(group[0], dict):
                raise self.error(
                    groups, index, "each entry of BenchmarkProblems is a list: a problem type, then blocks."
                )
            kind = self.problem_type(group[0])
            for at, block in self.blocks(group):
                if not isinstance(block, dict):
                    raise self.error(group, at, f"a block is a mapping with {FORK} and {_FINAL}.")
                self.check_block(block)
                yield Search(
                    read_space(block, self.source),
                    list(map(str, _listed(block.get("CustomKernels")))),
                    line_of(block) or line_of(group[0]),
                    kind,
                    self.problem_sizes(block, kind),
                    next(numbers),
                    (index, at),
                    _plain(block),
                    _plain(group[0]),
                    settings,
                )

    def blocks(self, group: list[Any]) -> list[tuple[int, Any]]:
        """Each with its place in the entry. For a problem type alone, Tensile runs a block of its defaults."""
        found = [(at, block) for at, block in enumerate(group) if at and block is not None]
        if not found and len(group) > 1:
            self.note(line_of(group), "the blocks of this problem type are empty, so it has no search.")
        return found if len(group) > 1 else [(1, {})]

    def problem_type(self, keys: dict[str, Any]) -> ProblemType:
        self.check_spelling(keys, _TYPE_KEYS, vital=("DataType", "TransposeA", "TransposeB", "Batched"))
        if keys.get("DataType") is None:
            raise self.error(keys, "DataType", "the problem type needs a DataType, such as S, D, H or B.")
        with blame(self.source, line_of(keys, "OperationType")):
            operation_type(keys)
        with blame(self.source, line_of(keys)):
            kind = ProblemType.of(keys)
            kind.problem([1] * len(kind.roles))
        return kind

    def check_block(self, block: dict[str, Any]) -> None:
        self.check_spelling(block, _BLOCK_KEYS)
        for name in RETIRED:
            if block.get(name) is not None:
                reason = (
                    f"Tensile no longer runs {name}, and stops at it. It is not searched, and saving leaves it out."
                )
                self.note(line_of(block, name), reason)

    def problem_sizes(self, block: dict[str, Any], kind: ProblemType) -> list[Sizes]:
        found: dict[str, list[Sizes]] = {form: [] for form in SIZE_READERS}
        for form, entry, line in self.size_entries(block, kind):
            if form == "MinStride":  # it enlarges Tensile's buffers, not its problems
                continue
            if not kind.roles or (form not in found and not kind.is_gemm):
                self.note(line, f"this size of a {kind.operation} has no m, n and k. It is kept, but is no problem.")
                continue
            with blame(self.sizes_source, line):
                if form not in found:
                    raise InputError(unknown("kind of size", form, [*found, "MinStride"]))
                found[form].append(SIZE_READERS[form](entry, kind))
                self.sizes += found[form][-1].count()
                if self.sizes > MAX_SIZES:
                    raise InputError(
                        f"with this {form} the file passes the limit of {MAX_SIZES:,} sizes. Take larger steps."
                    )
        return [sizes for listed in found.values() for sizes in listed]

    def size_entries(self, block: dict[str, Any], kind: ProblemType) -> Iterator[tuple[Any, Any, int | None]]:
        for section in (_FINAL, COMMON):
            entries = list(entries_of(block, section, self.source))
            lists = [value for name, value, _ in entries if name == "ProblemSizes"]
            for sizes in lists:
                yield from entries_of({"ProblemSizes": sizes}, "ProblemSizes", self.sizes_source)
            if lists:
                return
            for name, _, line in entries:
                if name in SIZE_READERS or _likely(name, ["ProblemSizes"]):
                    raise YamlError(self.source, line, f"{name!r} stands where `- ProblemSizes:` belongs.")
        if _FINAL not in block:
            yield from entries_of({"ProblemSizes": default_sizes(kind)}, "ProblemSizes", self.source)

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


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _likely(name: Any, known: Sequence[str]) -> str | None:
    return nearest_spelling(name, known, cutoff=0.85)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
