"""The Tensile config that a study came from, which its file holds so that the study's edits can be saved into it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gemmlab.formats.tensile.config import Config
from gemmlab.gemm.problem import Problem
from gemmlab.search.space import Candidate, SearchSpace, key
from gemmlab.study import messages


def warn_of_changes(old: Mapping[str, Any] | None, new: Mapping[str, Any]) -> None:
    """Measurements are comparable only under the same settings."""
    if not old or (old["text"], old["block"]) == (new["text"], new["block"]):
        return
    before, after = (Config.from_dict(origin).search(origin["block"]) for origin in (old, new))
    settings = [search.global_parameters | search.problem_type for search in (before, after)]
    if changed := [name for name in settings[0] | settings[1] if settings[0].get(name) != settings[1].get(name)]:
        messages.warn(f"The config's {', '.join(changed)} changed since this study began. Its measurements are kept.")


def with_edits(config: Config, origin: Mapping[str, Any], space: SearchSpace, problems: Sequence[Problem]) -> Config:
    """The config, changed as the study was. What the target left out was not edited, and so it stays."""
    search = config.search(origin["block"])
    edited = _edited_space(search.space, SearchSpace.from_dict(origin["space"]), space)
    config = config.with_space(search.number, edited)
    first = {Problem(**fields) for fields in origin["problems"]}
    if first == set(problems):
        return config
    # A target may have been given the sizes without the block's epilogue.
    before, after = ([search.kind.problem(search.kind.size(each)) for each in some] for some in (first, problems))
    removed = set(before) - set(after)
    return config.with_problems(search.number, [*(each for each in search.problems if each not in removed), *after])


def _edited_space(whole: SearchSpace, first: SearchSpace, space: SearchSpace) -> SearchSpace:
    """`whole` is the config's space, `first` the part of it that the study began with, and `space` its present one."""
    lists = {name: values for name, values in whole.parameters.items() if name not in first.parameters}
    for name, values in space.parameters.items():
        shown = first.parameters.get(name, [])
        hidden = [value for value in whole.parameters.get(name, []) if value not in shown]
        staying = [value for value in whole.parameters.get(name, []) if value in values or value in hidden]
        lists[name] = [*staying, *(value for value in values if value not in staying)] if hidden else values
    groups = whole.groups if space.groups == first.groups else _uncut(space.groups, first, whole)
    return SearchSpace(lists, groups=groups)


def _uncut(groups: list[list[Candidate]], first: SearchSpace, whole: SearchSpace) -> list[list[Candidate]]:
    """Edited groups, with each alternative's parameters and values that the target never saw."""
    if first.groups == whole.groups:
        return groups
    seen = first.genes.values
    originals: dict[Hashable, list[Candidate]] = {}
    for entry in (entry for group in whole.groups for entry in group):
        visible = {name: value for name, value in entry.items() if value in seen.get(name, ())}
        originals.setdefault(key(visible), []).append(entry)
    unseen = [group for group in whole.groups if all(entry in originals.get((), ()) for entry in group)]
    return [[each for entry in group for each in originals.get(key(entry), [entry])] for group in groups] + unseen
