"""Changing how a module computes, and nothing else about it.

The module's class becomes a subclass of the same name. So its parameters, hooks and keys stay, and a copy of it runs
on the copy's own weights, which a method bound to the instance would not.
"""

import copy
import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import nn

STATE = "_gemmlab"  # the one attribute that a changed module may gain


class Changed:
    """A deep copy stays changed. A pickle holds the original class, so that it loads anywhere."""

    original_class: type[nn.Module]

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.original_class.__getstate__(self), memo))
        return twin

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        state = {name: value for name, value in self.__getstate__().items() if name != STATE}
        return copyreg._reconstructor, (self.original_class, object, None), state  # type: ignore[attr-defined]


@cache
def _subclass(original: type, **methods: Callable[..., Any]) -> type:
    members = methods | {"original_class": original, "__doc__": original.__doc__}
    return type(original.__name__, (Changed, original), members)


def change(module: nn.Module, **methods: Callable[..., Any]) -> None:
    original: Any = original_class(module)
    module.__class__ = _subclass(original, **methods)


def original_class(module: nn.Module) -> type[nn.Module]:
    """Another tool may have put its own subclass on top of ours, and then that is the module's class."""
    return vars(type(module)).get("original_class", type(module))


def change_back(module: nn.Module) -> None:
    if isinstance(module, Changed):
        module.__class__ = original_class(module)
        vars(module).pop(STATE, None)
