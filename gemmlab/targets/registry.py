"""The registry of targets: by name, by a stored target spec, or by a results table's `device` label."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from gemmlab.errors import GemmlabError, InputError, unknown
from gemmlab.targets.base import Target

# Each module is imported only when it is asked for. It has `create(name, **options)` and, for the architectures
# that labels name, `options_for(name, device, threads)`, which gives the options that suit a label's device.
_FAMILIES = {
    "gemmlab.targets.cpu.target": ("cpu", "avx2", "avx512", "neon"),
    "gemmlab.targets.cuda.target": ("cuda", "sm_80", "sm_90a"),
    "gemmlab.targets.cdna.target": ("gfx90a", "gfx942", "gfx950"),
    "gemmlab.targets.cdna.hip_target": ("hip",),
    "gemmlab.targets.external.tensilelite.target": ("tensilelite",),
}
_HOMES = {name: home for home, names in _FAMILIES.items() for name in names}
_OWN_DEVICES = ("cpu", "cuda", "hip")  # each stands for whichever architecture this machine has
_RUN_COMMANDS = ("tensilelite",)  # only the user may ask for one of these, and never a file
# A label is the device's name, then the architecture, and on a CPU its threads.
_LABEL = re.compile(r"(?:(.*?), )??(\w+)(?:, (\d{1,9}) threads?)?")


def target(name: str = "cpu", **options: Any) -> Target:
    """The host's processor ("cpu", "cuda", "hip"), an architecture, or "tensilelite". See docs/targets.md."""
    if not isinstance(name, str) or name.lower() not in _HOMES:
        raise InputError(unknown("target", name, _HOMES))
    create = import_module(_HOMES[name.lower()]).create
    accepted = list(inspect.signature(create).parameters)[1:]
    for option in options:
        if option not in accepted:
            raise InputError(unknown(f"option of target {name!r}:", option, accepted))
    return create(name.lower(), **options)


def from_spec(recipe: Mapping[str, Any]) -> Target:
    """The target of a target spec, which may have come from a file."""
    if str(recipe.get("name")).lower() in _RUN_COMMANDS:
        raise InputError(f"Target {recipe['name']!r} runs a command, so no file can ask for it. Pass it as target=.")
    return target(**recipe)


def recorded(recipe: Mapping[str, Any], spec: Mapping[str, Any] | None) -> Target:
    """What writes the kernels of a stored target spec and device spec, whether or not that device is here."""
    if recipe["name"] != "hip" or not spec:
        return from_spec(recipe)
    architecture = spec.get("architecture", "")
    return target_of(f"{spec.get('name')}, {architecture}") or target(architecture)


def target_of(label: str) -> Target | None:
    """The target that writes the kernels behind a results table's `device` label, or None if none of ours does."""
    found = _LABEL.fullmatch(label)
    if not found or found[2] not in _HOMES or found[2] in (*_OWN_DEVICES, *_RUN_COMMANDS):
        return None
    device, name, threads = found[1] or "", found[2], int(found[3]) if found[3] else None
    with suppress(GemmlabError):
        return target(name, **import_module(_HOMES[name]).options_for(name, device, threads))
    return None
