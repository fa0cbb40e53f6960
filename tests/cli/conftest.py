import pytest
from click.testing import CliRunner

import gemmlab as gl
from gemmlab.cli import main
from gemmlab.errors import UnsupportedError


@pytest.fixture
def gemmlab(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit code. Any exception but an exit fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(line, *words, code=0, input=None):
        result = CliRunner().invoke(main, [*line.split(), *map(str, words)], input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def cpu():
    try:
        gl.target("cpu").require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
