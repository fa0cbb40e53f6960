"""Where in a listing each part of a kernel stands."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

from gemmlab.inspection.listing import ListingIndex
from gemmlab.inspection.opcodes import explain
from gemmlab.kernels.listing import Section
from gemmlab.targets.kernel import Kernel

# The main loop's losses share its lines, so each takes the kinds of instruction that it arises in.
KINDS_OF_LOSS = {
    "loads": ("move data",),
    "memory": ("move data", "prefetch"),
    "dependency chain": ("multiply", "synchronise"),
    "loop overhead": ("integer", "branch"),
}


class Place(NamedTuple):
    """A section of a listing, by its name and its number among the sections of that name that are not empty."""

    name: str
    number: int


def rows_of(index: ListingIndex, places: Iterable[Place]) -> list[int]:
    """The rows of their headings."""
    return sorted(index.sections(name)[number] for name, number in places)


def lines_of(index: ListingIndex, places: Iterable[Place], loss: str) -> list[int]:
    """The rows in which a loss arises, with their sections' headings."""
    headings = rows_of(index, places)
    rows = {row for heading in headings for row in range(heading, index.ends[heading])}

    def is_own(row: int) -> bool:
        return index.rows[row].kind == "instruction" and explain(index.rows[row].op).kind in KINDS_OF_LOSS.get(loss, ())

    own = set(filter(is_own, rows))
    if loss == "loop overhead":  # a loop counts and branches just after its body's section
        own.update(*(takewhile(is_own, range(index.ends[heading], len(index.rows))) for heading in headings))
    return sorted([*headings, *own] if own else rows)


def places_of(kernel: Kernel, part_of: Callable[[Any, tuple[Section, ...]], str]) -> dict[str, tuple[Place, ...]]:
    """The outermost sections of each part."""
    found, seen = defaultdict[str, list[Place]](list), Counter[str]()

    def visit(path: tuple[Section, ...], around: str) -> None:
        for section in (path[-1] if path else kernel.listing).items:
            if isinstance(section, Section) and section.items:
                part = part_of(kernel.plan, (*path, section))
                if part and part != around:
                    found[part].append(Place(section.name, seen[section.name]))
                seen[section.name] += 1
                visit((*path, section), part)

    visit((), "")
    return {part: tuple(places) for part, places in found.items()}
