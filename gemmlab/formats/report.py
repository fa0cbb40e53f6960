"""A reader's report of unused lines, notes and versions, which is kept in the table's `attrs`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.errors import warn_caller
from gemmlab.gemm.readings import declare_readings

MAX_LISTED = 10_000  # unused lines, and overhead records, in one file; the rest are only counted
_BUILD = ("git version", "hipblaslt_version")


class ReadWarning(UserWarning):
    """Part of a file was left out, or had to be interpreted."""


class Unused(NamedTuple):
    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" if self.line else f"{self.file}: {self.reason}"


class _Shared(tuple[Any, ...]):
    """pandas deep-copies `attrs` in every operation. This is not copied, however long it is."""

    def __deepcopy__(self, memo: Any) -> "_Shared":
        return self


@dataclass
class Report:
    file: str
    format: str = ""
    unused: list[Unused] = field(default_factory=list)
    unused_count: int = 0
    notes: dict[str, bool] = field(default_factory=dict)  # each with whether it deserves a warning
    versions: dict[str, str] = field(default_factory=dict)
    overhead: list[dict[str, Any]] = field(default_factory=list)
    readings: dict[str, None] = field(default_factory=dict)  # extra columns that are not fork parameters
    header: list[str] = field(default_factory=list)  # the solutions, in a file that has a column for each
    roles: Mapping[str, str] = field(default_factory=dict)  # that the caller gave to columns, by their keys
    asked: set[str] = field(default_factory=set)  # the keys of the columns that could take one

    def role_of(self, key: str) -> str | None:
        self.asked.add(key)
        return self.roles.get(key)

    def leave_out(self, line: int | None, reason: str, text: str = "") -> None:
        self.unused_count += 1
        if len(self.unused) < MAX_LISTED:
            self.unused.append(Unused(self.file, line, f"{reason}: {text.strip()[:60]!r}" if text else reason))

    @property
    def builds(self) -> set[str]:
        """The git hashes of hipBLASLt that the file states."""
        return builds_in(self.versions.items())

    def note(self, text: str, *, warn: bool = False) -> None:
        self.notes[f"{self.file}: {text}"] = warn or self.notes.get(f"{self.file}: {text}", False)


def builds_in(versions: Iterable[tuple[str, str]]) -> set[str]:
    """TunableOp writes the hash after the version and a hyphen."""
    hashes = (value if name == "git version" else value.partition("-")[2] for name, value in versions if name in _BUILD)
    return set(filter(None, hashes))


def attach(table: pd.DataFrame, reports: Sequence[Report]) -> pd.DataFrame:
    read = [report for report in reports if report.format]
    table.attrs = {
        "files": _Shared(report.file for report in read),
        "formats": _Shared(report.format for report in read),
        "unused": _Shared(each for report in reports for each in sorted(report.unused, key=lambda u: u.line or 0)),
        "unused_count": sum(report.unused_count for report in reports),
        "notes": _Shared(note for report in reports for note in report.notes),
        "warnings": _Shared(note for report in reports for note, warn in report.notes.items() if warn),
        "versions": _Shared(dict.fromkeys(pair for report in reports for pair in report.versions.items())),
        "overhead": _Shared(record for report in reports for record in report.overhead),
    }
    declare_readings(table, {name: None for report in reports for name in report.readings})
    return table


def warn_of(table: pd.DataFrame, reports: Sequence[Report]) -> None:
    lines = [note for report in reports for note, warn in report.notes.items() if warn] + _left_out(table)
    if lines:
        warn_caller("\n".join(lines), ReadWarning)


def _left_out(table: pd.DataFrame, limit: int = 5) -> list[str]:
    if not (count := table.attrs.get("unused_count", 0)):
        return []
    rest = [f"  and {count - limit:,} more: see table.attrs['unused']"] if count > limit else []
    return [f"Could not use ({count:,}):", *(f"  {each}" for each in table.attrs["unused"][:limit]), *rest]
