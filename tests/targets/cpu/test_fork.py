import multiprocessing
import threading

import pytest

import gemmlab as gl


@pytest.mark.posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("name", "dtype"), [("avx2", "f32"), ("gfx942", "f16"), ("sm_80", "f16")])
def test_a_child_that_is_forked_while_a_thread_builds_a_kernel_can_build_its_own(name, dtype):
    busy, other = (gl.target(name).kernel(gl.Problem(m, 64, 64, dtype=dtype), {}) for m in (64, 128))
    inside, forked, write = threading.Event(), threading.Event(), busy.write

    def slow_write():
        inside.set()
        forked.wait()
        return write()

    busy.write = slow_write
    thread = threading.Thread(target=lambda: busy.binary)
    thread.start()
    inside.wait()
    # A GPU's driver does not survive a fork, so there the child only writes.
    child = multiprocessing.get_context("fork").Process(
        target=lambda: other.source if name == "sm_80" else other.binary
    )
    child.start()
    forked.set()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 0
