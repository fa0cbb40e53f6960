import subprocess
import sys
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.targets.base import Measurement
from gemmlab.targets.cpu.target import CpuTarget

PROBLEM = gl.Problem(96, 64, 512, dtype="f64", trans="NT")
LINE = "emit 96x64x512 --dtype f64 --trans NT --target avx2 --threads 2"


def test_it_prints_the_first_guess_with_the_changes(gemmlab):
    target = gl.target("avx2", threads=2)
    start = target.starts(PROBLEM)[0]
    assert gemmlab(LINE).stdout.strip() == target.kernel(PROBLEM, start).source.strip()
    gemmlab(f"{LINE} Unroll=1 -o kernel.S")
    assert Path("kernel.S").read_text().strip() == target.kernel(PROBLEM, start | {"Unroll": 1}).source.strip()
    assert "exists already" in gemmlab(f"{LINE} -o kernel.S", code=2).stderr


def test_every_stream_k_mode_and_the_endless_loop_can_be_read(gemmlab):
    changes = [f"StreamK={mode}" for mode in range(6)] + ["StreamK=3 DebugPersistentKernelLoopForever=1"]
    line = "emit 112x8x512 --target avx2 --threads 2 ThreadTile0=2 MacroTile0=16 MacroTile1=0 DepthU=64"  # 7 tiles
    assert len({gemmlab(f"{line} {change}").stdout for change in changes}) == 7


def test_it_needs_neither_the_device_nor_the_memory(gemmlab):
    assert ".target sm_90a" in gemmlab("emit --target sm_90a").stdout
    assert "vfmadd" in gemmlab("emit 200000x200000x200000 --target avx512").stdout


def test_a_study_gives_its_winner(gemmlab, cpu, monkeypatch):
    def measure(self, jobs):
        return (Measurement("ok", depth := float(job.candidate["DepthU"]), 1 / depth) for job in jobs)

    monkeypatch.setattr(CpuTarget, "measure", measure)
    monkeypatch.setattr(CpuTarget, "noisy", False)
    space = gl.SearchSpace({"DepthU": [8, 16]})
    study = gl.tune([PROBLEM, gl.Problem(8, 8, 32)], space=space, budget=2, path="run")
    deep, shallow = (study.target.kernel(PROBLEM, {"DepthU": depth}).source.strip() for depth in (16, 8))
    assert gemmlab("emit --study run 96x64x512").stdout.strip() == deep
    assert gemmlab("emit --study run --dtype f64 DepthU=8").stdout.strip() == shallow
    loser = study.target.solution({"DepthU": 8})
    assert gemmlab("emit --study run 96x64x512 --solution", loser).stdout.strip() == shallow
    assert "several problems" in gemmlab("emit --study run", code=2).stderr
    assert "no such size" in gemmlab("emit --study run 1x2x3", code=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Streamk=3", "Did you mean 'StreamK'"),
        ("StreamK=9", "must be one of"),
        ("StreamK=[1", "StreamK=[1"),
        ("ThreadTile0=8 ThreadTile1=14", "registers"),
        ("8x8x8 9x9x9", "one size"),
        ("--solution mine", "--study"),
        ("--study absent", "no study at"),
    ],
)
def test_refusals(gemmlab, line, words):
    assert words in gemmlab(f"emit --target avx2 {line}", code=2).stderr


def test_as_a_program_help_is_light_and_a_refusal_has_no_traceback():
    def run(*words):
        return subprocess.run([sys.executable, *words], capture_output=True, encoding="utf-8")

    helped = run("-X", "importtime", "-m", "gemmlab", "--help")
    assert "emit" in helped.stdout and "click" in helped.stderr and "pandas" not in helped.stderr
    refused = run("-m", "gemmlab", "emit", "8x8")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)
