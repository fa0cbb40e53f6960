import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import gemmlab as gl

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture(scope="session")
def solution():
    """solution("05", "partition") is what that notebook's folded solution defines under that name.

    It sees np, pd and gl, and whatever else of the notebook's is passed by keyword.
    """

    def read(number, name, **context):
        (path,) = NOTEBOOKS.glob(f"{number}-*.ipynb")
        cells = [cell.source for cell in nbformat.read(path, 4).cells if "solution" in cell.metadata.get("tags", ())]
        blocks = [re.search(r"(?s)<summary>Solution</summary>.*?```python\n(.*?)```", cell)[1] for cell in cells]
        (block,) = (block for block in blocks if re.search(rf"(?m)^(def {name}\(|class {name}\b|{name} = )", block))
        names = {"np": np, "pd": pd, "gl": gl} | context
        exec(block, names)
        return names[name]

    return read
