import pytest

import gemmlab as gl
from gemmlab.errors import UnsupportedError


@pytest.fixture(params=["avx2", "avx512"], scope="session")
def isa(request):
    try:
        gl.target(request.param).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def cpu():
    target = gl.target("cpu", threads=2)
    yield target
    target.close()
