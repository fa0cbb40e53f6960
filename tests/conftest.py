import os
from pathlib import Path

import pytest
from hypothesis import settings

import gemmlab as gl

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fma():
    """How this CPU's multiply-add begins."""
    return "fmla" if gl.target("cpu").name == "neon" else "vfmadd"


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files from other projects, which are not ours to ship."""
    folder = os.environ.get("GEMMLAB_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GEMMLAB_CORPUS does not name a folder of real tuning and benchmark files")
    return Path(folder)
