import math

import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.course import gpu, vendors
from gemmlab.targets.cuda import driver


def test_the_solution_passes_and_its_example_holds(solution):
    traffic = solution("09", "traffic")
    assert gpu.check_traffic(traffic)
    assert traffic(4096, 4096, 2048, 128, 256) == 24 * 2 * (2 * 4096 * 2048) == pytest.approx(805e6, rel=1e-3)


@pytest.mark.parametrize(
    ("answer", "counterexample"),
    [
        (lambda m, n, k, h, w: 2 * k * (m + n), "256×512×64 in tiles of 128×64"),
        (lambda m, n, k, h, w: 2 * k * (m * (n // w) + n * (m // h)), "130×64×10"),
        (lambda m, n, k, h, w: 2 * k * (h + w) * math.ceil(m / h) * math.ceil(n / w), "the last 2×64"),
        (lambda m, n, k, h, w: 2 * k * (m * math.ceil(m / h) + n * math.ceil(n / w)), "bytes of A"),
    ],
)
def test_wrong_traffic_gets_a_counterexample(answer, counterexample):
    verdict = gpu.check_traffic(answer)
    assert verdict.outcome == "failed" and counterexample in verdict.message


def test_without_a_gpu_it_says_why_and_labels_the_recording(capsys):
    if driver.find_card(0):
        pytest.skip("needs a machine with no NVIDIA GPU")
    measured = gpu.measure(gpu.find_gpu(), [], budget=1, seconds=1)
    assert "No GPU to use" in capsys.readouterr().out and measured.source.startswith("RECORDED")
    assert vendors.side_by_side(measured.race, "cuBLAS").notna().all(axis=None)


def test_the_live_branch_with_a_cpu_in_the_gpus_place_borrows_nothing_from_the_recording():
    """There is no cuBLAS here, as on a GPU without PyTorch."""
    cpu = gl.target("cpu", threads=1)
    table, race, source = gpu.measure(cpu, [gl.Problem(37, 19, 50)], budget=1, seconds=60)
    assert source.startswith("LIVE") and {*table["device"], *race["device"]} == {cpu.device}
    assert vendors.side_by_side(race, "NumPy").loc["37×19×50"].gt(0).all()
    figure = vendors.plot_race(race[race["solution"] != "NumPy"], "cuBLAS", source)
    assert "LIVE" in figure.get_supxlabel() and "cuBLAS was not timed" in figure.get_supxlabel()


@pytest.mark.gpu
def test_the_live_branch_on_a_gpu():
    if not (device := gpu.find_gpu()):
        pytest.skip("needs an NVIDIA GPU")
    _, race, source = gpu.measure(device, gl.problems_of(samples.h100_cublas())[:1], budget=4, seconds=60)
    assert source.startswith("LIVE") and set(race["status"]) == {"ok"}
