"""A Tensile config's blocks and a workload's problems, cut down to what a target implements."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.formats.tensile.config import Config, Search
from gemmlab.formats.tensile.names import PARAMETERS
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES
from gemmlab.search.space import SearchSpace, genes, key
from gemmlab.targets.base import Target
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


def accepted(title: str, problems: Iterable[Problem], target: Target) -> TuningBlock:
    """A block of the problems that the target can solve without their epilogues, with each reason for refusing one."""
    block, causes = TuningBlock(title, []), dict[str, list[str]]()
    for problem in dict.fromkeys(map(_plain, problems)):
        try:
            target.require(problem)
            block.problems.append(problem)
        except (UnsupportedError, InputError) as error:
            causes.setdefault(str(error).replace(str(problem), ""), []).append(str(error))
    for first, *others in causes.values():
        block.refusals.append(f"{first} Likewise {counted(len(others), 'more size')}." if others else first)
    return block


def blocks_of(config: Config, target: Target) -> list[TuningBlock]:
    """One for each search of the config. A misspelt parameter raises InputError, before any has run."""
    blocks = []
    for number, search in enumerate(config.searches, 1):
        title = f"{config.source}, block {number}{f' (line {search.line})' if search.line else ''}"
        _check_spelling(title, _unknown(search, target), target)
        block = accepted(title, search.problems, target)
        if search.operation != "GEMM" and not block.problems:
            block.refusals = [f"Target {target.name!r} does not implement {search.operation}."]
        elif not search.problems:
            block.refusals = ["It has no ProblemSizes."]
        block.space = _without(search.space, _unknown(search, target), _odd_values(search, target))
        block.backend, block.settings = config.backend, _settings(config.backend_settings, search.space, block.space)
        blocks.append(block)
    return blocks


def left_out(config: Config, target: Target) -> dict[str, list[str]]:
    """What the file asks for and the target does not implement, by kind, each name once."""
    found = {
        "parameters": [name for search in config.searches for name in _unknown(search, target)],
        "values": [f"{name}={value}" for search in config.searches for name, value in _odd_values(search, target)],
        "epilogue features": [name for search in config.searches for name in search.epilogue],
        "custom kernels": [name for search in config.searches for name in search.custom_kernels],
        "sections": [name for name in ("GlobalParameters", "LibraryLogic") if config.document.get(name)],
    }
    return {kind: list(dict.fromkeys(names)) for kind, names in found.items() if names}


def epilogues(problems: Iterable[Problem]) -> list[str]:
    """The features that `accepted` leaves out."""
    features = dict.fromkeys(feature for problem in problems for feature in epilogue_features(problem.epilogue))
    return [feature for feature in features if feature and feature not in OPERATION_FEATURES]


def _plain(problem: Problem) -> Problem:
    marks = [feature for feature in epilogue_features(problem.epilogue) if feature in OPERATION_FEATURES]
    return replace(problem, epilogue="+".join(marks) or None)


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
    ours = {name.lower(): name for name in target.parameters() or ()}
    for name in names:
        if name in _TENSILE:
            continue
        close = get_close_matches(name.lower(), [*ours, *map(str.lower, _TENSILE)], n=1, cutoff=0.8)
        if close and close[0] in ours:
            raise InputError(f"{title}: unknown parameter {name!r}. Did you mean {ours[close[0]]!r}?")


def _without(space: SearchSpace, names: Collection[str], values: Collection[tuple[str, Any]]) -> SearchSpace:
    """A parameter that loses all its values takes the target's default."""

    def stays(name: str, value: Any) -> bool:
        return name not in names and (name, value) not in values

    lists = {name: [value for value in listed if stays(name, value)] for name, listed in space.parameters.items()}
    cut = [[{name: v for name, v in entry.items() if stays(name, v)} for entry in group] for group in space.groups]
    groups = [list({key(entry): entry for entry in group}.values()) for group in cut if any(group)]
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
