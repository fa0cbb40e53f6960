import pytest

import gemmlab as gl

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    torch.compiler.reset()


@pytest.fixture(scope="package")
def library():
    """Nothing is tuned, so every problem gets the target's first guess."""
    return gl.Library(gl.target("cpu", threads=1), {})


@pytest.fixture
def products():
    """products(call) gives its result, and how many matrix products PyTorch itself made for it."""

    def products(call):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            result = call()
        return result, sum(event.name in ("aten::addmm", "aten::mm") for event in profile.events())

    return products
