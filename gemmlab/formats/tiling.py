"""How a kernel divides a problem, in the same terms for every library."""

from collections.abc import Mapping
from math import nan
from typing import Any, NamedTuple


class Tiling(NamedTuple):
    """What is not known is NaN, and so is everything that is computed from it."""

    area: float = nan  # of the macro tile, in elements
    tile_m: float = nan  # its extent along the table's m
    tile_n: float = nan
    depth: float = nan  # how much of k one pass of the main loop takes
    lds_bytes: float = nan  # of one tile of A and one of B
    splits: float = nan  # workgroups for each tile
    partial_bytes: float = nan  # split-K's workspace for each element of the result


def positive(record: Mapping[str, Any], name: str) -> float:
    """A field that counts something, or NaN. Tools write 0 and -1 for "off" and "automatic"."""
    value = record.get(name)
    return float(value) if isinstance(value, int | float) and 0 < value < 2**31 else nan
