"""What follows from the machine, on each of several made-up ones."""

import pytest

import gemmlab as gl
from gemmlab import host as machine
from gemmlab.errors import UnsupportedError
from gemmlab.gemm.device import Device
from gemmlab.inspection.resource_use import gauges

LARGE = gl.Problem(1920, 1920, 1536)


@pytest.mark.parametrize(
    ("name", "device", "triple"),
    [
        ("zen4", "AMD EPYC 9R14, avx512, 4 threads", "x86_64-linux-gnu"),
        ("zen3", "AMD EPYC 7763 64-Core Processor, avx2, 2 threads", "x86_64-linux-gnu"),
        ("graviton", "Arm Neoverse-V1, neon, 16 threads", "aarch64-linux-gnu"),
        ("apple", "Apple M2, neon, 8 threads", "aarch64-macos"),
        ("one-core", "Intel(R) Core(TM) i5-4200U CPU @ 1.60GHz, avx2, 1 thread", "x86_64-linux-gnu"),
        ("many-cores", "AMD EPYC 9654 96-Core Processor, avx512, 192 threads", "x86_64-linux-gnu"),
    ],
)
def test_the_default_target_is_the_hosts(use_host, name, device, triple):
    host, target = use_host(name), gl.target("cpu")
    target.require_device()
    assert (target.device, target.triple) == (device, triple)
    assert (Device.host().name, Device.host().compute_units) == (host.name, target.threads)


@pytest.mark.parametrize("name", machine.NEEDS)
def test_every_host_has_starts_inside_the_default_space(any_host, name):
    target = gl.target(name)
    for problem in LARGE, gl.Problem(35, 700, 2048, dtype="f64", trans="TN"):
        space, starts = target.space([problem]), target.starts(problem)
        assert starts and all(start in space for start in starts)


def test_the_first_guess_fits_the_l2_cache_of_a_host_that_runs_it(any_host):
    target = gl.target(machine.widest_isa() or "avx2", threads=1)
    plan = target.kernel(LARGE, target.starts(LARGE)[0]).plan
    l2_bytes = any_host.caches[2] if machine.widest_isa() else 512 << 10
    assert l2_bytes / 8 < plan.block_m * plan.depth * plan.element < l2_bytes


@pytest.mark.parametrize(
    ("name", "hosts"),
    [("neon", ("zen3", "zen4", "xeon")), ("avx2", ("graviton", "apple", "no-avx2")), ("avx512", ("zen3", "apple"))],
)
def test_kernels_for_another_cpu_do_not_follow_this_ones_caches(use_host, name, hosts):
    seen = []
    for host in hosts:
        use_host(host)
        target = gl.target(name, threads=1)
        starts = target.starts(LARGE)
        seen.append((starts, gauges(target.kernel(LARGE, starts[0]).plan)))
    assert all(each == seen[0] for each in seen)
    assert "A block, a typical L2" in [gauge.name for gauge in seen[0][1]]


def test_memory_and_cores_are_the_hosts(use_host):
    problem = gl.Problem(16384, 16384, 16384)
    use_host("many-cores")
    gl.target("cpu").require(problem)
    gl.target("cpu", cores=[191]).require_device()
    use_host("one-core")
    with pytest.raises(UnsupportedError, match=r"has 2\.0 GiB"):
        gl.target("cpu").require(problem)
    with pytest.raises(UnsupportedError, match=r"Cannot pin to cores \[1\]"):
        gl.target("cpu", cores=[1]).require_device()


@pytest.mark.parametrize(
    ("name", "fastest_core"),  # FLOPs a cycle in f32 × GHz, of Zen 5, Raptor Lake and Cortex-X925
    [("avx512", 64 * 5.7), ("avx2", 32 * 6.2), ("neon", 48 * 3.9)],
)
def test_the_ceiling_is_just_above_the_fastest_core_on_any_host(any_host, name, fastest_core):
    target = gl.target(name, threads=3)
    assert 3 * fastest_core < target.ceiling_gflops(LARGE) < 3 * 1.5 * fastest_core
    assert target.ceiling_gflops(gl.Problem(8, 8, 8, dtype="f64")) == target.ceiling_gflops(LARGE) / 2
    assert target.ceiling_gflops(gl.Problem(8, 8, 8, dtype="f16")) is None


def test_the_hosts_clock_limits_only_timings_that_bear_its_label(use_host):
    use_host("zen3", top_gigahertz=3.5)
    target = gl.target("cpu", threads=1)
    assert 32 * 3.5 < target.ceiling_gflops(LARGE, device=target.device) < 32 * 5
    assert target.ceiling_gflops(LARGE, device="Another CPU, avx2, 1 thread") == target.ceiling_gflops(LARGE) > 32 * 6
