"""A search space as Tensile's ForkParameters, in both directions."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.formats.safe_yaml import YamlError, blame, dump_yaml, line_of, load_yaml
from gemmlab.search.space import SearchSpace

COMMON, FORK = "BenchmarkCommonParameters", "ForkParameters"
RETIRED = ("InitialSolutionParameters", "BenchmarkForkParameters", "JoinParameters", "BenchmarkJoinParameters")
STRATEGY, ASSIGNMENT = "TileProcessingStrategy", "WorkAssignment"
_MODES = {"StaticGrid": 3, "DynamicWorkQueue": 4, "Hybrid": 5}
Check = Callable[[str, Any], None]  # refuses a parameter's value with an InputError, which is then given its line


def _any_value(name: str, value: Any) -> None:
    pass


def space_from_yaml(text: str, *, source: str = "fork parameters", check: Check = _any_value) -> SearchSpace:
    """The space in a list of `- Name: [values]`, which may stand under `ForkParameters:`."""
    block = load_yaml(text, source=source, lines=True)
    if not (isinstance(block, dict) and {COMMON, FORK} & block.keys()):
        return read_space({FORK: block}, source, check)
    for name in block.keys() - {COMMON, FORK}:
        raise YamlError(source, line_of(block, name), unknown("section", name, [FORK, COMMON]))
    return read_space(block, source, check)


def space_to_yaml(space: SearchSpace) -> str:
    """The text that `space_from_yaml` reads. Validity rules are functions, and are not part of it."""
    return dump_yaml({FORK: _entries(space.parameters, space.groups)})


def entries_of(block: Mapping[str, Any], section: str, source: str) -> Iterator[tuple[Any, Any, int | None]]:
    """The name, value and line of each entry in a list of `name: value`."""
    entries = block.get(section)
    listed = entries if isinstance(entries, list) else [entries]
    for index, entry in enumerate(listed):
        if isinstance(entry, dict):
            yield from ((name, value, line_of(entry, name)) for name, value in entry.items())
        elif entry is not None:
            line = line_of(listed, index) or line_of(block, section) or 1
            raise YamlError(source, line, f"{section} is a list of `- Name: [values]`, but holds {str(entry)[:60]!r}.")


def read_space(block: Mapping[str, Any], source: str, check: Check = _any_value) -> SearchSpace:
    """The space of one block. Forks win over common parameters, and the last repeat of a name wins."""
    parameters, groups, spelling = _as_written(block, source, check)
    with blame(source, spelling):
        parameters, groups = _numbered(parameters, groups)
        space = SearchSpace(parameters, groups=groups)
        for name, values in space.genes.values.items():  # what the other spelling of Stream-K has become
            for value in values:
                check(name, value)
        return space


def _as_written(block: Mapping[str, Any], source: str, check: Check) -> tuple[dict[str, Any], list[Any], int | None]:
    """The lists, the groups, and the last line that may spell Stream-K by name."""
    parameters: dict[str, list[Any]] = {}
    groups: list[list[dict[str, Any]]] = []
    spelling = None
    for name, values, line in itertools.chain(entries_of(block, COMMON, source), entries_of(block, FORK, source)):
        with blame(source, line):
            if name == "Groups":
                groups = _groups(values, source, line, check)
            elif str(name).lower() in ("group", "groups"):
                raise InputError(unknown("key", name, ["Groups"]))
            elif name != "ProblemSizes":
                listed = values if isinstance(values, list) else [] if values is None else [values]
                parameters |= SearchSpace({name: listed}).parameters
                for index, value in enumerate(parameters[name]):
                    _check(name, value, source, line_of(listed, index) or line, check)
        spelling = line if name in (STRATEGY, ASSIGNMENT, "Groups") else spelling
    return parameters, groups, spelling


def write_space(block: Mapping[str, Any], space: SearchSpace) -> dict[str, Any]:
    """A copy of a block that searches `space`. Each list stays in its place, and Stream-K keeps its spelling."""
    parameters, groups, _ = _as_written(block, "block", _any_value)
    before, after = _by_name(parameters, groups), _by_name(*_spelt_like(parameters, groups, space))
    changed = {name: values for name, values in after.items() if values != before.get(name)}
    written = without_retired(block)
    for section in (FORK, COMMON):  # backwards, since it is the last repeat of a name that counts
        entries = block.get(section)
        rewritten = []
        for entry in reversed(entries if isinstance(entries, list) else [entries]):
            stays = [name for name in entry or () if name in after or name not in before]
            if stays or not entry:
                rewritten.append(entry and {name: changed.pop(name, entry[name]) for name in stays})
        if entries:
            written[section] = (rewritten[::-1] if isinstance(entries, list) else next(iter(rewritten), None)) or None
    if isinstance(forks := written.get(FORK) or [], dict):
        return written | {FORK: forks | changed}
    return written | {FORK: [*forks, *({name: values} for name, values in changed.items())]} if changed else written


def without_retired(block: Mapping[str, Any]) -> dict[str, Any]:
    """Tensile ends its run at any value of these steps but null, even at an empty list."""
    return {name: value for name, value in block.items() if name not in RETIRED or value is None}


def _by_name(parameters: dict[str, Any], groups: list[Any]) -> dict[str, Any]:
    return parameters | {"Groups": groups} if groups else parameters


def _spelt_like(parameters: dict[str, Any], groups: list[Any], space: SearchSpace) -> tuple[dict[str, Any], list[Any]]:
    """A space's lists and groups, with Stream-K spelt as it is in those given."""
    if STRATEGY not in repr([parameters, groups]):
        return space.parameters, space.groups
    numbered, numbered_groups = _numbered(parameters, groups)
    names = ("StreamK", STRATEGY, ASSIGNMENT)
    if numbered_groups != space.groups or any(numbered.get(name) != space.parameters.get(name) for name in names):
        return _named(space.parameters, space.groups)
    others = {name: values for name, values in space.parameters.items() if name not in names}
    return others | {name: parameters[name] for name in names if name in parameters}, groups


def _entries(parameters: Mapping[str, Any], groups: Sequence[Any]) -> list[dict[str, Any]]:
    return [{name: values} for name, values in parameters.items()] + ([{"Groups": groups}] if groups else [])


def _groups(groups: Any, source: str, line: int | None, check: Check) -> list[list[dict[str, Any]]]:
    shape = "Groups is a list of groups, and each group a list of `Name: value` alternatives."
    if groups is not None and not isinstance(groups, list):
        raise InputError(shape)
    for number, group in enumerate(groups or []):
        if not (isinstance(group, list) and group):
            raise YamlError(source, line_of(groups, number) or line, shape)
        for index, entry in enumerate(group):
            if not isinstance(entry, dict):
                reason = f"Group {number} is a list of `Name: value` alternatives, but holds {str(entry)[:60]!r}."
                raise YamlError(source, line_of(group, index) or line, reason)
            for name, value in entry.items():
                _check(name, value, source, line_of(entry, name) or line, check)
    return SearchSpace({}, groups=groups or []).groups


def _check(name: Any, value: Any, source: str, line: int | None, check: Check) -> None:
    with blame(source, line):
        (value,) = SearchSpace({name: [value]}).parameters[name]  # a space of one checks the name and the value
        if name not in (STRATEGY, ASSIGNMENT):
            check(name, value)


def _mode(strategy: Any, assignment: Any) -> dict[str, Any]:
    """Stream-K by number where there is one. DataParallel has none, and keeps its name."""
    if strategy in (None, "None"):
        return {"StreamK": 0}
    if strategy not in ("StreamK", "DataParallel"):
        raise InputError(unknown(STRATEGY, strategy, ["None", "StreamK", "DataParallel"]))
    if assignment not in list(_MODES):
        raise InputError(unknown(ASSIGNMENT, assignment, _MODES))
    return {"StreamK": _MODES[assignment]} if strategy == "StreamK" else {STRATEGY: strategy, ASSIGNMENT: assignment}


def _numbered(parameters: dict[str, Any], groups: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Respell TileProcessingStrategy and WorkAssignment as StreamK, with as many combinations as before."""
    strategies, assignments = parameters.get(STRATEGY, ["None"]), parameters.get(ASSIGNMENT, ["StaticGrid"])
    if any(STRATEGY in entry or ASSIGNMENT in entry for group in groups for entry in group):
        if len(strategies) * len(assignments) > 1:  # the halves vary apart, so no one number stands for them
            return parameters, groups
        groups = [[_numbered_entry(entry, strategies[0], assignments[0]) for entry in group] for group in groups]
    if STRATEGY not in parameters:
        return parameters, groups
    if "StreamK" in parameters:
        raise InputError(f"StreamK and {STRATEGY} are two spellings of one choice. Keep one of them.")
    modes = [_mode(strategy, assignment) for assignment in assignments for strategy in strategies]
    rest = {name: values for name, values in parameters.items() if name not in (STRATEGY, ASSIGNMENT)}
    if all("StreamK" in mode for mode in modes):
        return rest | {"StreamK": [mode["StreamK"] for mode in modes]}, groups
    return rest, [*groups, modes]


def _numbered_entry(entry: dict[str, Any], strategy: Any, assignment: Any) -> dict[str, Any]:
    rest = {name: value for name, value in entry.items() if name not in (STRATEGY, ASSIGNMENT)}
    return rest if rest == entry else rest | _mode(entry.get(STRATEGY, strategy), entry.get(ASSIGNMENT, assignment))


def _named(parameters: dict[str, Any], groups: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    """The reverse of `_numbered`. Modes 1 and 2 have no name and keep their numbers."""
    names = {0: {STRATEGY: "None"}} | {mode: {STRATEGY: "StreamK", ASSIGNMENT: name} for name, mode in _MODES.items()}

    def spell(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("StreamK") not in list(names):
            return entry
        return {name: value for name, value in entry.items() if name != "StreamK"} | names[entry["StreamK"]]

    groups = [[spell(entry) for entry in group] for group in groups]
    modes = parameters.get("StreamK", [None])
    if any(mode not in list(names) for mode in modes):
        return parameters, groups
    spelt = [names[mode] for mode in modes]
    lists = {name: list(dict.fromkeys(each[name] for each in spelt if name in each)) for name in (STRATEGY, ASSIGNMENT)}
    rest = {name: values for name, values in parameters.items() if name != "StreamK"}
    return rest | {name: values for name, values in lists.items() if values}, groups
