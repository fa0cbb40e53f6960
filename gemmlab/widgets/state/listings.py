"""Listings that come with no study, as the rows of a table: each is a solution that has not been timed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gemmlab.errors import FormatError, InputError
from gemmlab.files import path_of
from gemmlab.formats.assembly.listing import is_listing, read_listing
from gemmlab.gemm.table import LISTING_FILE
from gemmlab.kernels.listing import Listing
from gemmlab.targets.kernel import Kernel
from gemmlab.widgets.state.selection import Selection


def opened(source: Any, baseline: Any) -> tuple[Selection, dict[str, Listing]]:
    """The selection for what an inspector is given, and the listings among that which are read already, by name."""
    if not (items := _listings_in(source)):
        try:
            selection = Selection.of(source)
        except FormatError:  # a folder of listings, such as that of a run that was built and not timed
            if not (items := _listings_under(source)):
                raise
        else:
            if baseline is not None:
                raise InputError("baseline= goes with a listing. In a study or a table, use selection.pin(solution).")
            return selection, {}
    if baseline is not None:
        items.append(_listing(baseline))
    names = _distinct_names(items)
    files = [None if isinstance(item, Listing) else os.fspath(item) for item in items]
    selection = Selection.of(
        pd.DataFrame({"solution": names, "status": "untimed", "gflops": None, LISTING_FILE: files})
    )
    selection.select(names[0])
    if baseline is not None:
        selection.pin(names[-1])
    return selection, {name: item for name, item in zip(names, items, strict=True) if isinstance(item, Listing)}


def _listings_in(source: Any) -> list[Listing | Path]:
    if isinstance(source, list | tuple):
        known = (isinstance(item, Listing | Kernel | str | os.PathLike) or hasattr(item, "read") for item in source)
        return [_listing(item) for item in source] if all(known) else []
    is_one = isinstance(source, Listing | Kernel) or hasattr(source, "read") or is_listing(source)
    return [_listing(source)] if is_one else []


def _listing(source: Any) -> Listing:
    if isinstance(source, Kernel):
        return source.listing
    return source if isinstance(source, Listing) else read_listing(source)


def _listings_under(folder: Any) -> list[Listing | Path]:
    """They are read when they are chosen, since there may be hundreds."""
    return [path for path in sorted(path_of(folder).absolute().rglob("*")) if is_listing(path) and path.is_file()]


def _distinct_names(items: Sequence[Listing | Path]) -> list[str]:
    names: dict[str, None] = {}
    for item in items:
        names[f"{item.name} ({len(names) + 1})" if item.name in names else item.name] = None
    return list(names)
