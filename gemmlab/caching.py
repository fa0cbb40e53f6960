"""Keeping objects in memory: a cached property with no lock, and a pause in garbage collection."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """As in Python 3.12. In 3.11 all the instances of a class share one lock.

        Threads then assemble their kernels one at a time, and a process that is forked meanwhile inherits the lock
        held, and hangs.
        """

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Two threads may both compute the value, and then both get the first one's.
            return vars(instance).setdefault(self.attrname, self.func(instance))


@contextmanager
def no_collection() -> Iterator[None]:
    """While a large history or listing is built, the collector would walk it, and all else, many times over."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
