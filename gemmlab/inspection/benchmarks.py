"""The files that an analyst has open: a table, perhaps an earlier one, and a filter on both."""

from dataclasses import dataclass

import pandas as pd

from gemmlab.caching import cached_property
from gemmlab.errors import InputError
from gemmlab.gemm.table import COMPUTE_UNITS
from gemmlab.inspection.filters import filtered, filtered_comparison


@dataclass(frozen=True, eq=False)
class Benchmarks:
    table: pd.DataFrame | None = None
    before: pd.DataFrame | None = None
    conditions: str = ""
    across_devices: bool = False

    @cached_property
    def rows(self) -> pd.DataFrame | None:
        """The rows that pass the filter."""
        if self.table is None or not self.conditions.strip():
            return self.table
        return filtered(self.table, self.conditions)

    @cached_property
    def outcome(self) -> pd.DataFrame | InputError | None:
        """The comparison, or why the two tables have none. None without two tables."""
        if self.before is None or self.table is None:
            return None
        ignored = ("device", COMPUTE_UNITS) if self.across_devices else ()
        try:
            return filtered_comparison(self.before, self.table, self.conditions, ignored)
        except InputError as refusal:
            return refusal
