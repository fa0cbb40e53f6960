import pytest

import gemmlab as gl
from gemmlab.targets.cuda import driver
from gemmlab.targets.registry import target_of

PROBLEM = gl.Problem(4096, 4096, 4096, dtype="f16")


@pytest.mark.parametrize(
    ("label", "workers"),
    [
        ("MI300A, gfx942", 228),
        ("AMD Instinct MI300A, gfx942", 228),
        ("MI300X, gfx942", 304),
        ("AMD Instinct MI210, gfx90a", 104),
        ("gfx90a", 110),
    ],
)
def test_an_amd_label_gives_its_own_parts_workers(label, workers):
    assert target_of(label).kernel(PROBLEM, {"StreamK": 3}).schedule.workers == workers


@pytest.mark.parametrize(
    ("label", "multiprocessors", "kib"),
    [
        ("NVIDIA H100 PCIe, sm_90a", 114, 227),
        ("NVIDIA H100 80GB HBM3, sm_90a", 132, 227),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb, sm_90a", 16, 227),
        ("NVIDIA H200, sm_80", 132, 227),
        ("NVIDIA A100-SXM4-40GB, sm_80", 108, 163),
        ("NVIDIA A10, sm_80", 72, 99),
        ("NVIDIA GeForce RTX 4090 Laptop GPU, sm_80", 76, 99),
        ("NVIDIA RTX A1000, sm_80", 108, 163),
        ("no GPU, sm_90a", 132, 227),
        ("Made up, sm_90a", 58, 100),
    ],
)
def test_an_nvidia_label_gives_its_own_gpus_sizes_and_not_this_machines(monkeypatch, label, multiprocessors, kib):
    monkeypatch.setattr(driver, "card", lambda _: driver.Card(0, "Made up", (9, 0), 58, 100 << 10, 1 << 20, 1 << 34))
    assert tuple(target_of(label).gpu) == (label.split(", ")[1], multiprocessors, kib << 10)


def test_a_cpu_label_gives_its_threads_and_its_system(any_host):
    mac, arm = target_of("Apple M1, neon, 6 threads"), target_of("Cloud, Inc. CPU, neon, 1 thread")
    assert (mac.threads, mac.triple, arm.threads, arm.triple) == (6, "aarch64-macos", 1, "aarch64-linux-gnu")
    own = gl.target("avx2", threads=3)
    assert target_of(own.device).recipe() == own.recipe()


@pytest.mark.parametrize(
    "label", ["", "cpu", "hip", "my function", "Radeon, gfx1100", "x, sm_75", "x, avx2, 0 threads"]
)
def test_another_label_gives_no_target(label):
    assert target_of(label) is None
