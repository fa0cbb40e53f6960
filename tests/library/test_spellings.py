"""A log spells out a problem's strides and beta. A size on the command line, or a product of arrays, does not."""

from dataclasses import replace
from pathlib import Path

import pytest

import gemmlab as gl

PLAIN = gl.Problem(25, 8, 300, dtype="f64", trans="TN")
LOGGED = replace(PLAIN, lda=300, ldb=300, ldc=25, ldd=25, beta=0, out_dtype="f64")
TEXT = Path(__file__).with_name("version1.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def call(text):
        (tmp_path / "library.yaml").write_text(text)
        with pytest.warns(UserWarning, match="another device") as caught:
            return gl.Library.load(tmp_path / "library.yaml", target="avx2"), str(caught[0].message)

    return call


def test_a_kernel_that_failed_is_not_used_under_another_spelling(load):
    library, _ = load(TEXT)
    (failed,) = (winner for winner in library.winners.values() if winner.get("DepthU") == 16)
    assert library.data.suits(library.target, replace(PLAIN, m=26), failed)
    assert not any(library.data.suits(library.target, problem, failed) for problem in (PLAIN, LOGGED))
    assert library.candidate(LOGGED) == library.candidate(PLAIN) != failed


def test_the_winner_for_the_same_strides_comes_first():
    library = gl.Library(gl.target("avx2"), {replace(LOGGED, lda=512): {"Unroll": 1}, LOGGED: {"Unroll": 2}})
    assert library.candidate(PLAIN) == {"Unroll": 2}


def test_two_spellings_conflict_in_a_merge():
    old, new = (gl.Library(gl.target("avx2"), {p: {"Unroll": unroll}}) for p, unroll in ((LOGGED, 1), (PLAIN, 2)))
    merged = old.merge(new, prefer="other")
    assert merged.winners == {LOGGED: {"Unroll": 2}} and merged.conflicts["kept"].tolist() == ["other"]
    assert len(new.merge(gl.Library(new.target, {replace(LOGGED, beta=1): {}})).winners) == 2


def test_a_cut_does_not_count_on_a_rival_that_cannot_run(load):
    """The first kernel needs AVX-512's registers, and here it has a good time on the f64 problem."""
    library, warning = load(TEXT.replace("rivals: {3: 2.5}", "rivals: {1: 2.0, 3: 9.0}"))
    assert "The first is 96×40×64 f32 NN: " in warning
    problem = list(library.winners)[1]
    with pytest.warns(UserWarning, match="no longer tuned"):
        cut = library.cut(1, calls={next(iter(library.winners)): 1000, problem: 1})
    assert cut.losses["regret"][1] == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("trans: NN", "epilogue: [bias]", "line 7: .*epilogue"), ("version: 1", "version: 0", "Correct that line")],
)
def test_a_slip_of_the_hand_is_refused_with_its_line(tmp_path, old, new, words):
    (tmp_path / "library.yaml").write_text(TEXT.replace(old, new, 1))
    with pytest.raises(gl.GemmlabError, match=words):
        gl.Library.load(tmp_path / "library.yaml")


def test_odd_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = gl.Library(gl.target("avx2"), {PLAIN: {}})
    for call in library.save, library.export, gl.Library.load, gl.read_bench, gl.read_workload:
        for path in "", "a\0b", 7:
            with pytest.raises(gl.GemmlabError):
                call(path)
    library.save(path := Path("~draft.yaml"))
    path.chmod(0o600)
    mode = path.stat().st_mode  # on Windows it is 0o666 whatever was asked for
    library.save(path, overwrite=True)
    assert path.stat().st_mode == mode and gl.Library.load(path).winners == library.winners
