"""The emitted pool under qemu, and the harness itself. Both architectures run here, whichever this machine has."""

import numpy as np
import pytest

import gemmlab as gl

PROBLEM, THREE_TILES = gl.Problem(48, 10, 128), {"MacroTile0": 16, "DepthU": 8, "StreamKSplit": 4}


def accumulate(kernel, launches, nap_us=0):
    """D sums all the launches, so each must be right. Returns how often a thread was woken."""
    rng = np.random.default_rng(0)
    a, b, d = (np.asfortranarray(rng.integers(-4, 5, shape), "f4") for shape in ((48, 128), (128, 10), (48, 10)))
    expected, launch = d + launches * (a @ b), kernel.new_launch()
    launch.point_at(a, b, d)
    launch.scale(1.0, 1.0)
    launch.set(dynamic=kernel.schedule.dynamic)
    wakes = launch.run(launches, nap_us)
    np.testing.assert_array_equal(d, expected)
    return wakes


@pytest.mark.parametrize(("threads", "grid"), [(2, 2), (8, 8), (2, 8), (1, 8)])
@pytest.mark.parametrize("mode", range(1, 6))
def test_launches_follow_each_other_on_any_number_of_threads(emulator, threads, grid, mode):
    target = emulator("avx2" if gl.Device.host().architecture == "neon" else "neon")(threads=threads)
    kernel = target.kernel(PROBLEM, THREE_TILES | {"StreamK": mode, "StreamKGrid": grid})
    assert kernel.schedule.tiles == 3 and kernel.schedule.slots
    accumulate(kernel, 40)


@pytest.mark.parametrize("name", ["neon", "avx2"])
@pytest.mark.parametrize(("threads", "split"), [(2, 1), (3, 1), (8, 1), (4, 8)])
def test_workers_that_never_wait_each_run_once(emulator, name, threads, split):
    kernel = emulator(name)(threads=threads).kernel(PROBLEM, THREE_TILES | {"GlobalSplitU": split})
    assert kernel.schedule.workers == 3 * split
    accumulate(kernel, 200)


@pytest.mark.parametrize("name", ["neon", "avx2"])
def test_idle_threads_go_to_sleep_and_are_woken(emulator, name):
    kernel = emulator(name)(threads=3).kernel(PROBLEM, THREE_TILES | {"StreamK": 3})
    assert any(accumulate(kernel, 3, nap_us) for nap_us in (20_000, 200_000, 999_000))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mov x18, #0", "spoilt a register"),
        ("ldr x0, arg_d\n str wzr, [x0, #-4]", "outside a buffer"),
        ("ldr x0, arg_d\n ldr w0, [x0, #1920]", "signal 11"),
        ("ldr x0, arg_flags\n str x0, [x0]", "left flags changed"),
        (".arch armv8.1-a\n ldr x0, arg_d\n ldadd wzr, wzr, [x0]", "signal 4"),
    ],
)
def test_the_harness_notices(emulator, fault, message):
    target, candidate = emulator("neon")(threads=1), THREE_TILES | {"StreamK": 4}
    source = target.kernel(PROBLEM, candidate).source.replace("// ---- Return", fault)
    with pytest.raises(AssertionError, match=message):
        accumulate(target.kernel(PROBLEM, candidate, source=source), 1)
