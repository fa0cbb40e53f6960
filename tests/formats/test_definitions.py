import dataclasses
import io
import subprocess
import sys

import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError
from gemmlab.formats.definitions import SHIPPED

SMALL, LARGE = gl.Problem(8, 8, 8), gl.Problem(64, 32, 16, 2, "bf16", "TN", beta=1, lda=32)


def a_run(folder):
    files = {SMALL: {"a": folder / "a.npy", "b": folder / "data/b.npy", "expected": folder / "d.npy"}}
    workload = gl.Workload("no: 1e3 é", [SMALL, LARGE], weights=[3, 0.5], tags=["on"], files=files, tolerance=1e-5)
    device = gl.Device("1.0", "avx2", cores=[4, 0], peak_gflops={"f32": 90}, bandwidth_gbs=20, tags="quiet")
    return gl.Run(workload, device, [1, 2], tags="nightly")


@pytest.mark.parametrize("part", [lambda run: run, lambda run: run.workload, lambda run: run.device])
def test_a_definition_is_frozen_and_survives_yaml(tmp_path, part):
    definition = part(a_run(tmp_path))
    gl.write_definition(definition, tmp_path / "it.yaml")
    again = gl.read_definition(tmp_path / "it.yaml")
    assert (again, again.id, hash(again)) == (definition, definition.id, hash(definition))
    with pytest.raises(dataclasses.FrozenInstanceError):
        definition.tags = ()
    with pytest.raises(FormatError, match="exists"):
        gl.write_definition(definition, tmp_path / "it.yaml")


def test_a_folder_can_move_and_keep_its_id(tmp_path):
    (old := tmp_path / "old").mkdir()
    gl.write_definition(a_run(old), old / "run.yaml")
    new = old.rename(tmp_path / "new")
    assert gl.read_definition(new / "run.yaml") == a_run(new)
    assert a_run(new).id == a_run(old).id


def test_an_id_is_the_same_in_another_process_and_changes_with_the_content():
    workload = gl.read_workload("bert-base")
    code = "import gemmlab as gl; print(gl.read_workload('bert-base').id)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == workload.id
    changes = [{}, {"input_data": "zeros"}, {"tolerance": 0}, {"weights": None}, {"tags": "x"}]
    assert len({workload.replace(**change).id for change in changes}) == len(changes)


def test_a_run_written_by_hand(tmp_path):
    (path := tmp_path / "run.yaml").write_text(
        "version: 1\nrun:\n  threads: 1\n  device: {name: host, cores: [0]}\n"
        "  workload:\n    name: two\n    tolerance: 1e-3\n    problems: [8x8x8, {m: 8, n: 8, k: 8, weight: 2}]\n"
    )
    workload = gl.Workload("two", [SMALL], weights=[3], tolerance=0.001)
    assert gl.read_definition(path) == gl.Run(workload, gl.Device.host(cores=[0]))
    assert gl.read_workload(path) == workload


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "exactly one of"),
        ("version: 2\ndevice: MI300X", "version 2"),
        ("version: 1\ndevice: MI3000X", "line 2.*MI300X"),
        ("version: 1\nworkload:\n  name: w\n  problem: []", "line 4.*Did you mean 'problems'"),
        ("version: 1\nworkload:\n  name: w\n  problems:\n  - 8x8x8\n  - {m: 1, n: 1}", "line 6.*lacks k"),
        (
            "version: 1\nworkload:\n  name: w\n  problems:\n  - 8x8x8\n  - {m: 1, n: 1, k: 1, weight: -1}",
            "line 6.*weight",
        ),
        ("version: 1\nrun:\n  workload: gpt2\n  device: {name: host, cores: [0]}\n  threads: [2]", "2 threads need"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(FormatError, match=rf"bad\.yaml.*{message}"):
        gl.read_definition(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    "bad",
    [
        {"weights": [1, 2]},
        {"input_data": "ones"},
        {"tolerance": -1},
        {"files": [{"a": "a.txt"}]},
        {"files": [{"c": "c.npy"}]},
        {"files": [{"a": "a.npy", "expected": "d.npy"}]},
        {"files": {LARGE: {"a": "a.npy"}}},
    ],
)
def test_a_bad_workload_is_refused(bad):
    with pytest.raises(InputError):
        gl.Workload("w", [SMALL], **bad)


def test_a_log_of_calls_gives_weights():
    line = "hipblaslt-bench --api_method c -m {} -n 8 -k 8 --transA T --transB N --a_type f16_r --b_type f16_r\n"
    workload = gl.read_workload(io.StringIO("".join(map(line.format, [8, 16, 8, 8]))))
    assert [(problem.m, problem.dtype, problem.trans) for problem in workload.problems] == [
        (8, "f16", "TN"),
        (16, "f16", "TN"),
    ]
    assert workload.weights == (3, 1)


def test_timed_rows_repeat_their_problems_count():
    table = pd.DataFrame({"m": [8, 8, 4], "n": 8, "k": 8, "status": "ok", "gflops": 1.0, "calls": [5, 5, None]})
    assert gl.read_workload(table).weights == (5, 1)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_workload_opens_by_name_in_any_type(path):
    workload = gl.read_workload(path.stem, dtype="f64")
    assert workload.name == path.stem
    assert {problem.dtype for problem in workload.problems} == {"f64"}
