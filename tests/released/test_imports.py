"""What a release's manual and notebooks imported, and where its public names lived, is still found there."""

from pathlib import Path

import pytest

LINES = sorted(
    {line for path in Path(__file__).parent.glob("*/imports.txt") for line in path.read_text("utf-8").splitlines()}
)


@pytest.mark.parametrize("module", sorted({line.split()[0] for line in LINES}))
def test_a_released_import_still_works(module):
    names = [name for home, name in map(str.split, LINES) if home == module]
    imported = __import__(module, fromlist=names)
    assert [name for name in names if not hasattr(imported, name)] == []
