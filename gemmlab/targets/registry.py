"""Targets by name."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from gemmlab.errors import GemmlabError, InputError, unknown
from gemmlab.gemm.device import recognise
from gemmlab.targets.base import Target
from gemmlab.targets.labels import recipe_of

# Each family is a module with a function `create(name, **options)`, imported only when it is asked for.
_FAMILIES = {
    "gemmlab.targets.cpu.target": ("cpu", "avx2", "avx512", "neon"),
    "gemmlab.targets.cuda.target": ("cuda", "sm_80", "sm_90a"),
    "gemmlab.targets.cdna.target": ("hip", "gfx90a", "gfx942", "gfx950"),
}


def target(name: str = "cpu", **options: Any) -> Target:
    """The host's processor ("cpu", "cuda", "hip"), or an architecture. Options are listed in docs/targets.md."""
    homes = {known: home for home, names in _FAMILIES.items() for known in names}
    if not isinstance(name, str) or name.lower() not in homes:
        raise InputError(unknown("target", name, homes))
    create = import_module(homes[name.lower()]).create
    accepted = list(inspect.signature(create).parameters)[1:]
    for option in options:
        if option not in accepted:
            raise InputError(unknown(f"option of target {name!r}:", option, accepted))
    return create(name.lower(), **options)


def recorded(recipe: Mapping[str, Any], spec: Mapping[str, Any] | None) -> Target:
    """The target that writes the kernels of a stored recipe and device spec, whether or not that device is here."""
    if recipe["name"] != "hip" or not spec:
        return target(**recipe)
    part, arch = recognise(str(spec.get("name"))), spec.get("architecture", "")
    return target(arch, **({"part": part.name} if part and part.architecture == arch else {}))


def target_of(label: str) -> Target | None:
    """The target that writes the kernels behind a results table's `device` label, or None if none of ours does."""
    with suppress(GemmlabError):
        if recipe := recipe_of(label):
            return target(**recipe)
    return None
