"""What a path that is given to a view holds: a study, or a table of results."""

import os
from pathlib import Path

import pandas as pd

from gemmlab.errors import FormatError, InputError, StudyError
from gemmlab.formats.bench import read_bench
from gemmlab.study import Study
from gemmlab.study.storage import NotAStudyError

LISTINGS = (".s", ".asm", ".ptx", ".sass")


def opened(path: str | os.PathLike[str]) -> Study | pd.DataFrame:
    """A file of any other kind is refused with the call that opens it."""
    if Path(path).suffix.lower() in LISTINGS and os.path.isfile(path):
        raise InputError(
            f"{path} is a listing, and the views show the kernels of a study or a results table. "
            "study.measure(candidate, source=text) adds your edit of a listing to a study."
        )
    try:
        return Study.open(path)
    except NotAStudyError:
        pass
    except StudyError:
        if not os.path.isdir(path):
            raise
    try:
        return read_bench(path)
    except FormatError as error:
        if "gl." in str(error) or Path(path).suffix.lower() not in (".yaml", ".yml"):
            raise
        raise FormatError(
            f"{path} holds neither a study nor results. gl.read_config opens a Tensile config, gl.read_workload a "
            "workload, and gl.formats.space_from_yaml the text of fork parameters."
        ) from None
