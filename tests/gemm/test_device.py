import dataclasses
import json
import os
import pickle

import pytest

import gemmlab as gl
from gemmlab import host as probe
from gemmlab.errors import InputError
from gemmlab.gemm import device
from gemmlab.gemm.device import Device


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Builds a made-up machine of 16 cores from the files that describe it."""

    def build(files, sysctl=(), processor="x86_64"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(probe.machine, "_ROOT", tmp_path)
        monkeypatch.setattr(probe.machine, "_sysctl", lambda: dict(sysctl))
        monkeypatch.setattr(probe.machine.platform, "machine", lambda: processor)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
        monkeypatch.setattr(probe, "_host", probe.machine._detect_unix())

    return build


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("2:cpuacct,cpu:/a", {"cpuacct,cpu/a/cpu.cfs_quota_us": "500", "cpuacct,cpu/a/cpu.cfs_period_us": "100"}, 5),
    ],
)
def test_a_container_quota_limits_the_permitted_cores(machine, groups, files, cores):
    machine({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert probe.permitted_cores() == cores


def test_an_x86_linux_host(machine):
    files = {"proc/cpuinfo": "model name\t: Intel(R)  Made-up\nflags\t: fpu avx2 fma\n\nflags\t: other"}
    for index, cache in enumerate([("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2M")]):
        folder = f"sys/devices/system/cpu/cpu0/cache/index{index}"
        files |= {f"{folder}/{name}": text for name, text in zip(("level", "type", "size"), cache, strict=True)}
    machine(files)
    host = Device.host(cores=[2, 3])
    assert (host.name, host.vendor, host.architecture, host.cores) == ("Intel(R) Made-up", "intel", "avx2", (2, 3))
    assert probe.host().caches == {1: 48 << 10, 2: 2 << 20, 3: 2 << 20}


def test_an_arm_linux_host_without_cache_files(machine):
    machine({"proc/cpuinfo": "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd40"}, processor="aarch64")
    assert (Device.host().name, Device.host().architecture) == ("Arm Neoverse-V1", "neon")
    assert probe.host().caches == {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


def test_apple_silicon_reports_its_performance_cores(machine):
    sysctl = {"machdep.cpu.brand_string": "Apple M1", "hw.l1dcachesize": "65536", "hw.l2cachesize": "4194304"}
    machine({}, sysctl | {"hw.perflevel0.l1dcachesize": "131072"}, "arm64")
    assert (Device.host().vendor, Device.host().architecture) == ("apple", "neon")
    assert probe.host().caches[1] == 131072


def test_an_intel_mac_has_the_flags_that_are_switched_on(machine):
    machine({}, {"machdep.cpu.features": "FMA AVX1.0", "hw.optional.avx2_0": "1", "hw.optional.avx512f": "0"})
    assert Device.host().architecture == "avx2" and "avx512f" not in probe.host().features


@pytest.mark.parametrize(
    ("processor", "cpuinfo", "sysctl", "isa"),
    [
        ("armv7l", "Features\t: half vfp neon", {}, None),
        ("x86_64", "Features\t: fp asimd", {}, None),
        ("x86_64", "", {"hw.optional.neon": "1"}, None),
        ("aarch64", "flags\t: avx2 fma", {}, "neon"),
        ("x86_64", "flags\t: avx2 fma avx512f avx512dq", {}, "avx2"),
        ("x86_64", "flags\t: avx2 fma avx512f avx512vl", {}, "avx512"),
    ],
)
def test_a_host_is_named_for_kernels_that_its_processes_can_load(machine, processor, cpuinfo, sysctl, isa):
    machine({"proc/cpuinfo": cpuinfo}, sysctl, processor)
    assert (probe.widest_isa(), Device.host().architecture) == (isa, isa or processor)


@pytest.mark.parametrize(("driver", "gigahertz"), [("intel_pstate", 5.4), ("acpi-cpufreq", None)])
def test_the_top_clock_is_the_fastest_cores_where_the_driver_counts_boost(machine, driver, gigahertz):
    files = {"policy0/cpuinfo_max_freq": "4200000", "policy8/cpuinfo_max_freq": "5400000"}
    files |= {f"policy{core}/scaling_driver": driver for core in (0, 8)}
    machine({f"sys/devices/system/cpu/cpufreq/{name}": text for name, text in files.items()})
    assert probe.host().top_gigahertz == gigahertz


def test_a_container_limits_the_memory(machine):
    machine({"sys/fs/cgroup/memory.max": "max"})
    assert probe.host().memory_bytes > 4096
    machine({"sys/fs/cgroup/memory.max": "4096"})
    assert probe.host().memory_bytes == 4096


@pytest.mark.parametrize("spec", [Device.host(cores=[0], tags="quiet"), *Device.predefined()], ids=str)
def test_a_spec_is_frozen_and_survives_json_and_pickle(spec):
    for copy in (Device(**json.loads(json.dumps(spec.to_dict()))), pickle.loads(pickle.dumps(spec))):
        assert (copy, copy.id, hash(copy)) == (spec, spec.id, hash(spec))
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.name = "other"


def test_an_id_follows_the_content_alone():
    spec = Device("Card", "gfx942", tags=["b", "a"], peak_gflops={"f32": 1, "f16": 2})
    assert spec.id == Device("Card", "gfx942", tags=("a", "b"), peak_gflops={"f16": 2.0, "f32": 1.0}).id
    assert spec.id != dataclasses.replace(spec, cores=(0,)).id
    assert spec.id == "card-55d91c8f7949"


def test_parts_are_found_by_name_and_by_driver_label():
    assert Device.named("mi300x").peak("bf16") == pytest.approx(304 * 2.1 * 2048, rel=1e-3)
    assert Device.named("mi300x").peak("f8_fnuz") == Device.named("MI300X").peak("f8") > 2e6
    assert device.recognise("NVIDIA H100 80GB HBM3").name == "H100"
    assert device.recognise("NVIDIA H100 PCIe") is None
    assert device.recognise("AMD EPYC 7763, 2 threads") is None
    with pytest.raises(InputError, match="Did you mean 'MI300X'"):
        Device.named("MI3000X")


@pytest.mark.parametrize(
    "label",
    [
        "NVIDIA GeForce RTX 4090 Laptop GPU",
        "NVIDIA_GeForce_RTX_4090_Laptop_GPU",
        "NVIDIA GeForce RTX 4090 D, sm_80",
        "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
        "NVIDIA A100-SXM4-80GB MIG 3g.40gb, sm_80",
        "NVIDIA H200-18C",
        "AMD Instinct MI300X CPX",
    ],
)
def test_a_lesser_gpu_is_not_taken_for_the_part_whose_name_it_bears(label):
    assert device.recognise(label) is None


def test_a_gpus_ceiling_is_its_data_sheet_with_headroom_or_else_the_fastest_that_runs_the_kernels():
    problem, ampere = gl.Problem(8, 8, 8, dtype="bf16"), gl.target("sm_80", multiprocessors=4)
    assert 312e3 < ampere.ceiling_gflops(problem, device="NVIDIA A100-SXM4-80GB, sm_80") < 1.5 * 312e3
    assert ampere.ceiling_gflops(problem, device="NVIDIA B200, sm_80") == ampere.ceiling_gflops(problem) > 2250e3
    assert 132 * 4096 * 1.98 < gl.target("sm_90a").ceiling_gflops(problem) < 1.5 * 989e3


@pytest.mark.parametrize(
    "bad", [{"cores": [-1]}, {"cores": [1, 1]}, {"cores": "0-3"}, {"peak_gflops": 5}, {"kind": "tpu"}, {"tags": [3]}]
)
def test_a_bad_field_is_refused(bad):
    with pytest.raises(InputError):
        Device("Card", "gfx942", **bad)


def test_operands_of_two_types_have_the_slower_ones_peak():
    spec = Device("Card", "gfx942", peak_gflops={"f8": 4, "f16": 2})
    assert [spec.peak(dtype) for dtype in ("f8/bf8", "f8/f16", "f8/f4")] == [4, 2, None]
