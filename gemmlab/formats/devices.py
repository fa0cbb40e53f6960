"""Other tools' spellings of devices."""

import re

import pandas as pd

from gemmlab.formats.report import Report
from gemmlab.formats.sheet import spaced

# Releases and settings of one part add these to its name.
_REMARKS = re.compile(r"[(\[][^()\[\]]*\b(pci|uuid|chip id)\b[^()\[\]]*[)\]]|:(sramecc|xnack)[-+]?", re.IGNORECASE)


def device_name(text: object) -> str | None:
    return None if text is None else " ".join(_REMARKS.sub(" ", spaced(str(text))).split()) or None


def one_spelling(table: pd.DataFrame, report: Report) -> pd.DataFrame:
    """Names that differ only in letter case, spaces and dashes are one device, under the first of them."""
    first: dict[str, str] = {}
    names = [name for name in table["device"].unique() if isinstance(name, str)]
    spellings = {name: first.setdefault(re.sub(r"[\s_\u2010-\u2015-]", "", name.casefold()), name) for name in names}
    if not (respelt := {name: spelling for name, spelling in spellings.items() if name != spelling}):
        return table
    for name, spelling in respelt.items():
        report.note(f"the device {name!r} is taken for {spelling!r}.")
    return table.assign(device=table["device"].replace(respelt))
