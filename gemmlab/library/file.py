"""A library's file, which is versioned YAML. Reading one builds plain data, and assembles and runs nothing."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import yaml

from gemmlab.checks import checked_counts, checked_rate, checked_text
from gemmlab.errors import InputError, unknown
from gemmlab.files import PathLike, write_text
from gemmlab.formats.definitions import DefinitionReader
from gemmlab.formats.safe_yaml import read_yaml
from gemmlab.gemm.problem import Problem
from gemmlab.library.data import Edit, Key, LibraryData, LibraryEntry, defaults_of, name_of
from gemmlab.library.resolution import recorded_target, with_untrusted_edits
from gemmlab.search.genes import Candidate, plain
from gemmlab.targets.base import Target

VERSION = 1
HEADING = "# A gemmlab library. Sizes are column-major. `rivals` gives other kernels' times, in microseconds.\n"

_LIBRARY_KEYS = ["winners", "kernels", "target", "device"]
_KERNEL_KEYS = ["id", "candidate", "solution", "defaulted", "fails_on"]
_WINNER_KEYS = ["problem", "kernel", "device", "basis", "gflops", "us", "calls", "rivals", "edit"]
_Base: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_PROBLEM_KEYS = [field.name for field in fields(Problem)]


class Inline(dict[Any, Any]):
    """A mapping that is written in braces."""


class _Dumper(_Base):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def inline(self, data: Inline) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=True)

    def text(self, data: str) -> yaml.Node:
        """A listing keeps its lines, so that it can be read before it is trusted."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(Inline, _Dumper.inline)
_Dumper.add_representer(str, _Dumper.text)


def write_library(data: LibraryData, target: Target, path: PathLike, *, overwrite: bool) -> None:
    data, candidates = with_untrusted_edits(data, target), data.candidates()
    ids = {each: number for number, each in enumerate(candidates, 1)}
    body = {
        "target": data.recipe and Inline(data.recipe),
        "device": data.spec and Inline(data.spec),
        "winners": [_winner(data, problem, ids) for problem in data.entries],
        "kernels": [_kernel(data, target, candidate, ids[each]) for each, candidate in candidates.items()],
    }
    style: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 110, "default_flow_style": None}
    text = yaml.dump({"version": VERSION, "library": _given(body)}, Dumper=_Dumper, **style)
    write_text(path, HEADING + text, overwrite=overwrite)


def _winner(data: LibraryData, problem: Problem, ids: Mapping[Key, int]) -> dict[str, Any]:
    entry = data.entries[problem]
    own, edit = data.key(entry.winner), entry.edit
    numbers = {"gflops": entry.gflops, "us": entry.us, "calls": entry.calls}
    rivals = Inline(sorted((ids[each], float(us)) for each, us in entry.times.items() if each != own or edit))
    body = {"problem": Inline(problem.to_dict()), "kernel": ids[own], "device": entry.device, "basis": entry.basis}
    body |= plain(numbers, "speed") | {"rivals": rivals or None}
    if edit:
        body["edit"] = _given({"made_from": edit.made_from, "source": edit.source})
    return _given(body)


def _kernel(data: LibraryData, target: Target, candidate: Candidate, number: int) -> dict[str, Any]:
    """Every parameter is written out, so that a later release may change a default."""
    own = data.key(candidate)
    faults = sorted((problem for problem, each in data.faults if each == own), key=str)
    body = {
        "id": number,
        "solution": name_of(target, candidate),
        "candidate": Inline(plain({**data.defaults, **candidate}, "candidate")),
        "defaulted": [name for name in data.defaults if name not in candidate] or None,
        "fails_on": [Inline(problem.to_dict()) for problem in faults] or None,
    }
    return _given(body)


def _given(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def read_library(path: PathLike) -> tuple[LibraryData, Target]:
    """A file's data, with every edit withheld, and the target that it names."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a library, got {type(path).__name__}.")
    document, reader = read_yaml(path, lines=True), _LibraryReader(path)
    with reader.blaming(document):
        if not isinstance(document, dict) or not {"version", "library"} <= document.keys():
            raise InputError("not a library, which has 'version' and 'library'. library.save(path) writes one.")
    with reader.blaming(document, "version"):
        if str(version := document["version"]) != str(VERSION):
            way_out = "Upgrade gemmlab" if type(version) is int and version > VERSION else "Correct that line"
            raise InputError(f"It has version {version!r:.40}, and this gemmlab reads {VERSION}. {way_out}.")
    reader.keys(document, "library file", ["version", "library"], 2)
    with reader.blaming(document, "library"):
        try:
            return reader.library(document["library"])
        except OverflowError:
            raise InputError("A number in this library is too large to be a time, a speed or a count.") from None


class _LibraryReader(DefinitionReader):
    def library(self, body: Any) -> tuple[LibraryData, Target]:
        given = self.keys(body, "library", _LIBRARY_KEYS, 2)
        winners, kernels = (_of_type(name, given[name], list) for name in ("winners", "kernels"))
        with self.blaming(body, "device"):
            spec = plain(_of_type("device", given["device"], dict), "device") if "device" in given else None
        with self.blaming(body, "target"):
            recipe = _recipe(given["target"]) if "target" in given else None
            labels = (str(each["device"]) for each in winners if isinstance(each, dict) and "device" in each)
            target = recorded_target(recipe, spec, next(labels, "unknown device"))
        data = LibraryData({}, defaults_of(target), recipe, spec)
        by_id: dict[int, Candidate] = {}
        faults: set[tuple[Problem, Key]] = set()
        for index, item in enumerate(kernels):
            with self.blaming(kernels, index):
                number, candidate, fails_on = self.kernel(item, target)
                if by_id.setdefault(number, candidate) is not candidate:
                    raise InputError(f"Two kernels have the id {number}. Give one another.")
                faults |= {(problem, data.key(candidate)) for problem in fails_on}
        keys = {number: data.key(candidate) for number, candidate in by_id.items()}
        entries: dict[Problem, LibraryEntry] = {}
        for index, item in enumerate(winners):
            with self.blaming(winners, index):
                problem, entry = self.winner(item, by_id, keys)
                if entries.setdefault(problem, entry) is not entry:
                    raise InputError(f"{problem} has two winners. Keep one.")
        rivals = {keys[number]: candidate for number, candidate in by_id.items()}
        return replace(data, entries=entries, rivals=rivals, faults=frozenset(faults)), target

    def kernel(self, body: Any, target: Target) -> tuple[int, Candidate, list[Problem]]:
        given, defaults = self.keys(body, "kernel", _KERNEL_KEYS, 2), defaults_of(target)
        (number,) = checked_counts("A kernel's id", [given["id"]], least=0)
        candidate = plain(_of_type("candidate", given["candidate"], dict), "candidate")
        for name, value in candidate.items() if target.writes_kernels else ():
            with self.blaming(given["candidate"], name):
                _check_value(target, name, value)
        unset = _of_type("defaulted", given.get("defaulted", []), list)
        idle = [name for name in defaults if name in unset and candidate.get(name) == defaults[name]]
        fails_on = list(map(self.problem, _of_type("fails_on", given.get("fails_on", []), list)))
        return number, {name: value for name, value in candidate.items() if name not in idle}, fails_on

    def winner(
        self, body: Any, by_id: Mapping[int, Candidate], keys: Mapping[int, Key]
    ) -> tuple[Problem, LibraryEntry]:
        given = self.keys(body, "winner", _WINNER_KEYS, 2)
        rivals = _of_type("rivals", given.get("rivals", {}), dict)
        for number in (given["kernel"], *rivals):
            if type(number) is not int or number not in by_id:
                raise InputError(f"No kernel has the id {number!r:.40}.")
        if given.get("basis", "measured") not in ("measured", "modelled"):
            raise InputError(unknown("basis", given["basis"], ("measured", "modelled")))
        if given.keys() & {"gflops", "us", "rivals"} and not {"device", "basis", "us"} <= given.keys():
            raise InputError("A winner with a speed needs its device, its basis and its time in us.")
        device = checked_text("device", given["device"]) if "device" in given else None
        gflops, us, calls = (_amount(name, given.get(name)) for name in ("gflops", "us", "calls"))
        times = {keys[number]: checked_rate("A rival's time", time) for number, time in rivals.items()}
        edit = self.edit(given["edit"]) if "edit" in given else None
        if us and not edit:
            times[keys[given["kernel"]]] = us
        entry = LibraryEntry(dict(by_id[given["kernel"]]), device, given.get("basis"), gflops, us, times, calls, edit)
        return self.problem(given["problem"]), entry

    def problem(self, body: Any) -> Problem:
        given = self.keys(body, "problem", _PROBLEM_KEYS, 3)
        for name in given.keys() & {"dtype", "out_dtype", "epilogue"}:
            checked_text(name, given[name])
        return Problem(**given)

    def edit(self, body: Any) -> Edit:
        given = self.keys(body, "winner's edit", ["source", "made_from"], 1)
        made_from = str(given["made_from"]) if "made_from" in given else None
        return Edit(checked_text("An edit's source", given["source"]), made_from, withheld=True)


def _of_type(name: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be a {'mapping' if kind is dict else 'list'}, got {value!r:.60}.")
    return value


def _recipe(body: Any) -> dict[str, Any]:
    recipe = {"name": body} if isinstance(body, str) else plain(_of_type("target", body, dict), "target")
    checked_text("The target's name", recipe.get("name"))
    return _given(recipe)


def _amount(name: str, value: Any) -> float | None:
    """A problem with K = 0 has no GFLOPS, and one may never be called."""
    return value if value is None or (value == 0 and name != "us") else checked_rate(name, value)


def _check_value(target: Target, name: str, value: Any) -> None:
    if name not in target.forks:
        later = "If a later gemmlab wrote this library, upgrade."
        raise InputError(f"{unknown(f'{target.name} fork parameter', name, target.forks)} {later}")
    if objection := target.forks[name].objection(tuple(value) if isinstance(value, list) else value):
        raise InputError(f"{objection}.")
