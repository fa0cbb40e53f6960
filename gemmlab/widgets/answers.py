"""What an action may return to the control that was clicked. Plain text is shown beside that control."""

from typing import Any, NamedTuple

import pandas as pd

from gemmlab.formats.own_csv import write_csv


class Question(NamedTuple):
    """Asks before something is done. The button named `yes` calls `do`: an action's name, then its arguments."""

    text: str
    yes: str
    do: tuple[Any, ...]


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    text: str

    @classmethod
    def of_table(cls, name: str, table: pd.DataFrame) -> "Download":
        """The table's columns, without its index, as name.csv."""
        return cls(f"{name}.csv", write_csv(table))


def reply_for(answer: object) -> dict[str, Any]:
    if isinstance(answer, Question):
        return {"question": answer._asdict()}
    if isinstance(answer, Download):
        return {"download": answer._asdict()}
    return {"text": answer} if isinstance(answer, str) else {}
