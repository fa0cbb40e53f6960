"""Every sample in these tests is made up, in the layout that its tool writes."""

import io
import warnings

import pytest

import gemmlab as gl


@pytest.fixture(autouse=True)
def _unexpected_warnings_fail(request):
    with warnings.catch_warnings():
        if not request.node.get_closest_marker("filterwarnings"):
            warnings.simplefilter("error", gl.formats.ReadWarning)
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture(scope="session")
def read():
    return lambda *texts, **options: gl.read_bench([io.StringIO(text) for text in texts], **options)


@pytest.fixture(scope="session")
def read_faulty(read):
    """The table, and the reason for each line that was left out."""

    def call(*texts, **options):
        with pytest.warns(gl.formats.ReadWarning):
            table = read(*texts, **options)
        return table, {each.line: each.reason for each in table.attrs["unused"]}

    return call


@pytest.fixture(scope="session")
def column():
    return lambda table, name: table[name].astype(object).where(table[name].notna(), None).tolist()
