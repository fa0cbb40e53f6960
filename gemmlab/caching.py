"""`functools.cached_property` as Python 3.12 has it, with no lock.

In 3.11 all the instances of a class share one lock. Threads then assemble their kernels one at a time, and a process
that is forked meanwhile inherits the lock held, and hangs.
"""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Two threads may both compute the value, and then both get the first one's.
            return vars(instance).setdefault(self.attrname, self.func(instance))
