"""What a release stored opens whole. Each folder here is named for the commit that wrote its files."""

import json
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.formats.definitions import read_definition
from gemmlab.targets.base import Measurement
from gemmlab.targets.cpu.target import CpuTarget

FOLDER = Path(__file__).with_name("712ef6d")


@pytest.fixture
def copy(tmp_path):
    return lambda name: Path(shutil.copy(FOLDER / name, tmp_path))


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(("name", "candidates"), [("cpu", 12), ("gfx942", 14), ("ductile", 39)])
def test_a_study_opens_whole_and_untouched(copy, name, candidates):
    study = gl.Study.open(path := copy(f"{name}.gemmlab"))
    stored = query(path, "SELECT status, us, note FROM measurements")
    shown = study.results[["status", "us", "note"]].astype(object).replace({float("nan"): None})
    assert study.measured == candidates and len(study.best()) == len(study.problems)
    assert sorted(shown.itertuples(index=False, name=None), key=str) == sorted(stored, key=str)
    assert path.read_bytes() == (FOLDER / path.name).read_bytes()


def test_a_study_is_migrated_by_its_first_write_and_carries_on(copy):
    path = copy("ductile.gemmlab")
    before = gl.Study.open(path)
    target = gl.CustomTarget(lambda problem, candidate: 1.0, name="made up")
    study = gl.Study.open(path, target, before.space.replace(valid=lambda c: c["Tile"] > c["Unroll"]))
    waiting = study.generation(2).solutions.count(None)
    study.step()
    after = gl.Study.open(path)
    assert query(path, "PRAGMA user_version") == [(2,)] and after.measured == 39 + waiting > 39
    assert_frame_equal(after.results[:39], before.results)
    assert after.generation(2).proposals == before.generation(2).proposals and after.generation(2).finished


def test_times_that_were_scaled_are_remarked_on_and_the_leaders_timed_again(copy, monkeypatch):
    study = gl.Study.open(copy("cpu.gemmlab"))
    before = study.results
    assert "scaled some of this study's times" in study.notices["implausible"]
    monkeypatch.setattr(CpuTarget, "device", study.about["devices"][0])
    monkeypatch.setattr(CpuTarget, "require_device", lambda self: None)
    monkeypatch.setattr(
        CpuTarget, "confirm", lambda self, jobs: [Measurement("ok", j.problem.flops / 9e4, 90.0) for j in jobs]
    )
    assert study.confirm()["us"].tolist() == [90, 90] and study.notices == {}
    assert_frame_equal(gl.Study.open(study.path).results[: len(before)], before)


def test_a_results_file_gives_its_studys_rows(copy):
    read, study = gl.read_bench(FOLDER / "results.csv"), gl.Study.open(copy("cpu.gemmlab")).results
    for name in pd.read_csv(FOLDER / "results.csv").columns.drop(["gemmlab_csv", "note"]):
        assert read[name].dropna().tolist() == pytest.approx(study[name].dropna().tolist()), name


@pytest.mark.filterwarnings("ignore:This library was tuned")
@pytest.mark.parametrize("name", ["cpu", "gfx942"])
def test_a_library_has_its_studys_winners(copy, name):
    library, study = gl.Library.load(FOLDER / f"{name}-library.yaml"), gl.Study.open(copy(f"{name}.gemmlab"))
    assert {problem: study.target.solution(winner) for problem, winner in library.winners.items()} == study.winners()


def test_a_run_definition_keeps_its_parts():
    run = read_definition(FOLDER / "run.yaml")
    assert run.device.name == "EPYC-7763" and run.workload.tolerance == 1e-4 and list(run.threads) == [1, 2]


def test_an_export_has_the_manifest_that_it_had(tmp_path, monkeypatch):
    monkeypatch.setattr("gemmlab.targets.cpu.export.built_library", lambda *what: {})  # only the manifest matters
    released = json.loads((FOLDER / "export.json").read_text("utf-8"))
    target = gl.target("avx2", threads=1, system="linux")
    with warnings.catch_warnings(action="ignore"):
        gl.Library.load(FOLDER / "cpu-library.yaml", target=target).export(tmp_path)
    found = json.loads((tmp_path / "export.json").read_text("utf-8"))
    assert found.pop("kernels_for_any_n")  # a further key, which a reader of version 1 passes over
    assert found == released | {"gemmlab": gl.__version__}
