"""A Tensile config's blocks and a workload's problems, cut down to what a target implements."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gemmlab.errors import InputError, UnsupportedError, nearest_spelling
from gemmlab.formats.tensile.config import Config, Search
from gemmlab.formats.tensile.meanings import meanings
from gemmlab.formats.tensile.names import PARAMETERS
from gemmlab.gemm.dtypes import FP8_RESULT, is_fp8
from gemmlab.gemm.epilogue import Epilogue, epilogue_features
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES
from gemmlab.search import registry as backends
from gemmlab.search.backend import Context
from gemmlab.search.genes import distinct
from gemmlab.search.space import SearchSpace, genes
from gemmlab.study import messages
from gemmlab.targets.base import Target
from gemmlab.targets.no_target import NoTarget
from gemmlab.text import counted

# Tensile has these too, but its solution names do not abbreviate them.
_TENSILE = (*PARAMETERS, "MatrixInstruction", "MacroTile", "TileProcessingStrategy", "WorkAssignment")


@dataclass
class TuningBlock:
    """The arguments of one study. Without a space it is the target's own."""

    title: str
    problems: list[Problem]
    space: SearchSpace | None = None
    backend: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)  # why some of the problems asked for, or all, are missing
    target: Target = field(default_factory=NoTarget)  # as it was made ready for this block
    origin: dict[str, Any] | None = None  # the config that it is a block of, for the study's file


def accepted(title: str, problems: Iterable[Problem], target: Target, epilogue: str | None = None) -> TuningBlock:
    """A block of the problems that the target can solve, with each reason for refusing one.

    Each has `epilogue` if one is given, and otherwise as much of its own as the target implements.
    """
    return _solvable(title, (_fitted(problem, target, epilogue) for problem in problems), target)


def _solvable(title: str, problems: Iterable[Problem], target: Target) -> TuningBlock:
    block, causes = TuningBlock(title, [], target=target), dict[str, list[str]]()
    for problem in dict.fromkeys(problems):
        try:
            target.require(problem)
            block.problems.append(problem)
        except (UnsupportedError, InputError) as error:
            causes.setdefault(str(error).replace(str(problem), ""), []).append(str(error))
    for first, *others in causes.values():
        block.refusals.append(f"{first} Likewise {counted(len(others), 'more size')}." if others else first)
    return block


def blocks_of(config: Config, target: Target, epilogue: str | None = None) -> list[TuningBlock]:
    """One for each search of the config. A misspelt parameter raises InputError, before any has run."""
    return [block_of(config, search, target, epilogue) for search in config.searches]


def block_of(config: Config, search: Search, target: Target, epilogue: str | None = None) -> TuningBlock:
    """Its title counts the blocks from 1, as the command line does."""
    title = f"{config.source}, block {search.number + 1}{f' (line {search.line})' if search.line else ''}"
    target = target.for_block(search)
    if target.writes_kernels:
        _check_spelling(title, _unknown(search, target), target)
        block = accepted(title, (_native_fp8(problem, target) for problem in search.timed_problems), target, epilogue)
    elif epilogue:
        raise InputError(f"Target {target.name!r} runs the config's own epilogue. Change that in its problem type.")
    else:
        block = _solvable(title, search.problems, target)
    if search.operation != "GEMM" and block.refusals and not block.problems:
        block.refusals = [f"Target {target.name!r} does not implement {search.operation}."]
    elif not search.problems:
        block.refusals = ["It has no ProblemSizes."]
    block.space = _without(search.space, _unknown(search, target), _odd_values(search, target))
    if not target.writes_kernels:  # a writer declares the meanings of its own parameters
        block.space = SearchSpace(block.space.parameters, groups=block.space.groups, meanings=meanings(search.space))
    block.backend, block.settings = config.backend, _settings(config.backend_settings, search.space, block.space)
    given = {"space": block.space.to_dict(), "problems": [problem.to_dict() for problem in block.problems]}
    block.origin = {**config.to_dict(), "block": search.number, **given}
    return block


def _solves(target: Target, problem: Problem) -> bool:
    try:
        target.require_writable(problem)
    except (UnsupportedError, InputError):
        return False
    return True


def _native_fp8(problem: Problem, target: Target) -> Problem:
    """Older configs say F8 for whichever kind the GPU has. The two kinds take the same time."""
    if not is_fp8(problem.dtype) or "fnuz" in problem.dtype:
        return problem
    fnuz = replace(problem, dtype="/".join(f"{name}_fnuz" for name in problem.dtype.split("/")))
    return fnuz if _solves(target, replace(fnuz, epilogue=None, out_dtype=FP8_RESULT)) else problem


def _fitted(problem: Problem, target: Target, wanted: str | None = None) -> Problem:
    """Another operation stays marked, for the target to refuse."""
    own = Epilogue.of(problem)
    marks = tuple(feature for feature in own.others if feature in OPERATION_FEATURES)
    if wanted:
        asked = Epilogue.parse(wanted)
        return replace(problem, epilogue=asked._replace(others=asked.others + marks).text)
    whole = own._replace(others=marks)
    choices = (whole, whole._replace(scale_a=None, scale_b=None)) if target.writes_kernels else ()
    fitting = (replace(problem, epilogue=choice.text) for choice in choices)
    bare = replace(problem, epilogue=Epilogue(others=marks).text)
    return next((each for each in fitting if _solves(target, each)), bare)


def left_out(config: Config, target: Target, searches: Sequence[Search] | None = None) -> dict[str, list[str]]:
    """What the file asks for and the target does not implement, by kind, each name once."""
    searches = searches or config.searches
    ours = searches if target.writes_kernels else []
    found = {
        "parameters": [name for search in searches for name in _unknown(search, target)],
        "values": [f"{name}={value}" for search in searches for name, value in _odd_values(search, target)],
        "epilogue features": [name for search in ours for name in lost_features(search.timed_problems, target)],
        "custom kernels": [name for search in searches for name in search.custom_kernels],
        "sections": [name for name in ("GlobalParameters", "LibraryLogic") if ours and config.document.get(name)],
    }
    return {kind: list(dict.fromkeys(names)) for kind, names in found.items() if names}


def opened(config: Config, number: int, target: Target, epilogue: str | None = None) -> TuningBlock:
    """One block for a study, with a warning of all that it loses on this target."""
    search = config.search(number)
    block = block_of(config, search, target, epilogue)
    if not target.measures:
        return block
    title = f"Block {search.number} of {config.source}"
    if not block.problems:
        raise UnsupportedError(f"{title} cannot run. {' '.join(block.refusals)} With no target it can still be edited.")
    lacking = left_out(config, block.target, [search])
    lines = [f"these {kind}: {', '.join(names)}." for kind, names in lacking.items() if kind != "sections"]
    lines += [f"some sizes: {refusal}" for refusal in block.refusals]
    if lines:
        messages.warn(f"{title}: target {target.name!r} leaves out " + "\nIt leaves out ".join(lines))
    return block


def backend_of(config: Config, block: TuningBlock, asked: Any) -> tuple[Any, dict[str, Any]]:
    """The config's backend and its settings, if it has one that we can follow. Otherwise what was asked for."""
    if config.document.get("Backend") is None or block.space is None:
        return asked, {}
    try:
        backends.create(config.backend, Context(block.space, 0), **block.settings)
    except InputError as error:
        messages.warn(f"The Backend section of {config.source} is not used. {error}")
        return asked, {}
    return config.backend, block.settings


def lost_features(problems: Iterable[Problem], target: Target) -> list[str]:
    """The features that `accepted` leaves out of problems that it keeps."""
    lost: list[str] = []
    for problem in {(p.dtype, p.trans, p.beta, p.epilogue): _native_fp8(p, target) for p in problems}.values():
        if _solves(target, kept := _fitted(problem, target)):
            features = epilogue_features(Epilogue.of(problem).text)
            lost += [feature for feature in features if feature not in epilogue_features(kept.epilogue)]
    return list(dict.fromkeys(lost))


def _unknown(search: Search, target: Target) -> list[str]:
    known = target.parameters()
    return [] if known is None else [name for name in search.space.genes.values if name not in known]


def _odd_values(search: Search, target: Target) -> list[tuple[str, Any]]:
    """Values, such as Tensile's -1 for automatic, that the target's parameter of that name does not take."""
    forks = target.forks
    lists = {name: values for name, values in search.space.genes.values.items() if name in forks}
    return [(name, value) for name, values in lists.items() for value in values if forks[name].objection(value)]


def _check_spelling(title: str, names: Collection[str], target: Target) -> None:
    """Tensile has more parameters than we know of, so only a near miss of the target's own is an error."""
    ours = target.parameters() or {}
    for name in names:
        if name not in _TENSILE and (meant := nearest_spelling(name, [*_TENSILE, *ours], cutoff=0.8)) in ours:
            raise InputError(f"{title}: unknown parameter {name!r}. Did you mean {meant!r}?")


def _without(space: SearchSpace, names: Collection[str], values: Collection[tuple[str, Any]]) -> SearchSpace:
    """A parameter that loses all its values takes the target's default."""
    if not names and not values:
        return space

    def stays(name: str, value: Any) -> bool:
        return name not in names and (name, value) not in values

    lists = {name: [value for value in listed if stays(name, value)] for name, listed in space.parameters.items()}
    cut = [[{name: v for name, v in entry.items() if stays(name, v)} for entry in group] for group in space.groups]
    groups = [distinct(group) for group in cut if any(group)]
    return SearchSpace({name: listed for name, listed in lists.items() if listed}, groups=groups)


def _settings(settings: Mapping[str, Any], whole: SearchSpace, kept: SearchSpace) -> dict[str, Any]:
    """The backend's settings, less the weights of genes that were cut."""
    before, after = genes(whole), genes(kept)
    gone = {name for name in before if before[name] != after.get(name)}

    def cut(value: Any, weights: bool = False) -> Any:
        if isinstance(value, list):
            return [cut(item, weights) for item in value]
        if not isinstance(value, dict):
            return value
        return {name: cut(item, name == "weights") for name, item in value.items() if not (weights and name in gone)}

    return cut(dict(settings))
