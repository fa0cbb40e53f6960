"""Compiling and launching, with stand-ins for ptxas and the driver."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

import gemmlab as gl
from gemmlab.errors import KernelError, UnsupportedError
from gemmlab.targets.cuda import compile as compiler
from gemmlab.targets.cuda import launch


@pytest.fixture
def ptxas_says(python_program, monkeypatch):
    def install(complaint):
        ptxas = python_program("ptxas", f"import sys; print({complaint!r}, file=sys.stderr); sys.exit(255)")
        monkeypatch.setattr(compiler, "find_tool", lambda name: str(ptxas))
        monkeypatch.setattr(compiler, "compile_in_driver", lambda source, ordinal: f"by the driver of GPU {ordinal}")

    return install


@pytest.mark.parametrize(
    "complaint",
    [
        "ptxas kernel.ptx, line 4; fatal   : Unsupported .version 8.0; current version is '7.5'",
        "ptxas fatal   : Value 'sm_90a' is not defined for option 'gpu-name'",
    ],
)
def test_an_old_ptxas_is_as_good_as_none(ptxas_says, complaint):
    ptxas_says(complaint)
    assert compiler.compile_ptx("", "sm_90a", 0) == "by the driver of GPU 0"
    with pytest.warns(UserWarning, match=r"ptxas(\.cmd)? is too old"):
        assert compiler.compile_ptx("", "sm_90a", None) is None


def test_a_wrong_listing_is_still_refused_in_the_words_of_ptxas(ptxas_says):
    ptxas_says("ptxas kernel.ptx, line 9; error   : Not a name of any known instruction: 'mud'")
    with pytest.raises(KernelError, match=r"(?s)does not assemble.*'mud'"):
        compiler.compile_ptx("", "sm_90a", 0)


@pytest.mark.parametrize("mode", range(6))
def test_workgroups_that_wait_for_each_other_are_refused_unless_the_driver_has_room_for_all(monkeypatch, mode):
    monkeypatch.setattr(launch, "api", MagicMock())
    monkeypatch.setattr(launch, "call", lambda name, *arguments: 1)
    monkeypatch.setattr(launch, "card", lambda ordinal: SimpleNamespace(multiprocessors=40))
    target = gl.target("sm_90a", multiprocessors=132, shared_bytes=227 << 10)
    plan = target.kernel(gl.Problem(1792, 1280, 4096, dtype="f16"), {"StreamK": mode, "FixUp": "last"}).plan
    if mode in (0, 4):
        assert not launch.Launcher(None, plan, 0).plan.waits
    else:
        with pytest.raises(UnsupportedError, match=r"132 workgroups wait for each other, .* only 40"):
            launch.Launcher(None, plan, 0)
