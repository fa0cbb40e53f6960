"""Where in a listing each part of a kernel stands."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.listing import Section
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import Profiler


class Place(NamedTuple):
    """A section of a listing, by its name and its number among the sections of that name that are not empty."""

    name: str
    number: int


def rows_of(index: ListingIndex, places: Iterable[Place]) -> list[int]:
    """The rows of their headings."""
    return sorted(index.sections(name)[number] for name, number in places)


def places_of(profiler: Profiler, kernel: Kernel) -> dict[str, tuple[Place, ...]]:
    """The outermost sections of each part."""
    found, seen = defaultdict[str, list[Place]](list), Counter[str]()

    def visit(path: tuple[Section, ...], around: str) -> None:
        for section in (path[-1] if path else kernel.listing).items:
            if isinstance(section, Section) and section.items:
                part = profiler.part_of(kernel.plan, (*path, section))
                if part and part != around:
                    found[part].append(Place(section.name, seen[section.name]))
                seen[section.name] += 1
                visit((*path, section), part)

    visit((), "")
    return {part: tuple(places) for part, places in found.items()}
