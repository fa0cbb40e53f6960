"""Narrowing a results table by text that people type."""

import operator
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from gemmlab.analysis.scores import floats
from gemmlab.errors import InputError, unknown

_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq,
    "=": operator.eq, "<": operator.lt, ">": operator.gt,
}  # fmt: skip


def filtered(table: pd.DataFrame, text: str) -> pd.DataFrame:
    """The rows that meet every condition, as in "m >= 1024, dtype = f16, solution ~ MT128". ~ means contains."""
    for condition in filter(None, map(str.strip, text.split(","))):
        if not (parts := re.fullmatch(rf"(.+?)\s*({'|'.join(_TESTS)}|~)\s*(.+)", condition)):
            raise InputError(f"Cannot read the filter {condition!r}. Write such as: m >= 1024, solution ~ MT128")
        name, test, wanted = parts.groups()
        if name not in table:
            raise InputError(unknown("column", name, map(str, table.columns)))
        table = table[_meets(table, name, test, wanted)]
    if table.empty:
        raise InputError(f"No row passes the filter {text!r}.")
    return table


def _meets(table: pd.DataFrame, name: str, test: str, wanted: str) -> Any:
    column = table[name]
    if test == "~":
        return column.astype(str).str.contains(wanted, case=False, regex=False, na=False)
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        try:
            return _TESTS[test](floats(table, name), float(wanted))
        except ValueError:
            raise InputError(f"Column {name!r} holds numbers, and {wanted!r} is not one.") from None
    if "=" not in test or test in ("<=", ">="):
        raise InputError(f"Column {name!r} holds text. Compare it with =, != or ~.")
    return _TESTS[test](column.astype(str).str.lower(), wanted.lower())
