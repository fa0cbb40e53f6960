"""These tests run on Windows alone. `.ci/windows` runs them under Wine."""

import sys

import pytest

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. No 8-bit code page has all the letters of its name."""
    (folder := tmp_path / "Zoë's 学習 #1 100%").mkdir()
    monkeypatch.chdir(folder)
    return folder
