import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError, UnsupportedError
from gemmlab.host import CAN_PIN, host

pytestmark = pytest.mark.skipif(
    not CAN_PIN or "avx2" not in host().features, reason="needs Linux or Windows, and a CPU with AVX2"
)
PROBLEM = gl.Problem(33, 17, 20)


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        for name, array in arrays.items():
            np.save(tmp_path / f"{name}.npy", array)
        return {name: tmp_path / f"{name}.npy" for name in arrays}

    return save


def test_each_thread_count_runs_on_its_first_cores(tmp_path, real_host):
    allowed = real_host.affinity()
    if len(allowed) < 2:
        pytest.skip("needs two cores")
    cores = sorted(allowed, reverse=True)[:2]
    run = gl.Run(gl.Workload("w", [gl.Problem(256, 256, 256)], weights=[7]), gl.Device.host(cores=cores), [1, 2])
    gl.write_definition(run, tmp_path / "run.yaml")
    table = gl.run_workload(tmp_path / "run.yaml")
    assert table[["status", "threads", "calls", "run"]].values.tolist() == [["ok", n, 7, run.id] for n in (1, 2)]
    assert table["cores"].tolist() == [f"{cores[0]}", f"{cores[1]} {cores[0]}"]
    assert (table["gflops"] * table["us"]).tolist() == pytest.approx([2 * 256**3 / 1e3] * 2)
    assert len(gl.analysis.winners(table)) == 2
    assert real_host.affinity() == allowed


@pytest.mark.parametrize(("off_by", "tolerance", "status"), [(0, None, "ok"), (0.01, None, "wrong"), (0.01, 0.1, "ok")])
def test_the_result_is_held_against_the_expected_file(saved, off_by, tolerance, status):
    problem, random = gl.Problem(33, 17, 20, batch=2, trans="TN", lda=24, beta=0.5), np.random.default_rng(0)
    a, b, c = (random.random((2, *shape), np.float32) for shape in ((33, 20), (20, 17), (33, 17)))
    expected = a @ b + 0.5 * c
    expected[-1, -1, -1] -= off_by * expected.max()
    workload = gl.Workload("w", [problem], files=[saved(a=a, b=b, c=c, expected=expected)], tolerance=tolerance)
    row = gl.run_workload(workload).iloc[0]
    assert (row["status"], np.isnan(row["gflops"])) == (status, status == "wrong")
    assert row["error"] == pytest.approx(off_by, abs=1e-5)


def test_zeros_are_zeros_and_an_unsupported_problem_is_a_row(saved):
    files = {PROBLEM: saved(expected=np.zeros((33, 17)))}
    workload = gl.Workload("w", [gl.Problem(8, 8, 8, dtype="i8"), PROBLEM], input_data="zeros", files=files)
    table = gl.run_workload(workload, budget=2)
    assert table["status"].tolist() == ["skipped", "ok"]
    assert "i8" in table["note"][0]


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones((20, 33)), r"shape \(20, 33\).*\(33, 20\)"), (np.array([{}]), "Cannot read"), (np.array(["x"]), "real")],
)
def test_a_bad_file_is_refused(saved, array, message):
    with pytest.raises(FormatError, match=message):
        gl.run_workload(gl.Workload("w", [PROBLEM], files=[saved(a=array)]))


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (gl.Device.named("MI300X"), "GPU"),
        (gl.Device("Made-up CPU", "avx2"), "this is"),
        (gl.Device.host(cores=[100_000]), "Cannot pin"),
    ],
)
def test_a_run_for_another_machine_is_refused(device, message):
    with pytest.raises(UnsupportedError, match=message):
        gl.run_workload(gl.Run(gl.Workload("w", [PROBLEM]), device))
    with pytest.raises(InputError):
        gl.run_workload(device)
