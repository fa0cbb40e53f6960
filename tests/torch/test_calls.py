"""library.matmul and library.linear on tensors."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import gemmlab as gl
from gemmlab.errors import InputError
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.tensors import activate


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_same_gradients(ours, theirs, inputs):
    assert_close(ours, theirs)
    above = torch.randn_like(theirs)
    assert_close(torch.autograd.grad(ours, inputs, above), torch.autograd.grad(theirs, inputs, above))


@pytest.mark.parametrize(
    "shapes", [((5, 7), (7, 6)), ((2, 5, 7), (7, 6)), ((7,), (7, 6)), ((5, 7), (7,)), ((7,), (7,)), ((5, 7), (2, 7, 6))]
)
def test_a_product_has_pytorchs_gradients(library, shapes):
    x, w = doubles(*shapes)
    assert_same_gradients(library.matmul(x, w), x @ w, (x, w))


@pytest.mark.parametrize("activation", [None, "gelu", "swiglu"])
def test_a_layer_has_pytorchs_gradients(library, activation):
    x, weight, bias = inputs = doubles((2, 3, 7), (6, 7), 6)
    expected = activate(activation, functional.linear(x, weight, bias))
    assert_same_gradients(library.linear(x, weight, bias, activation), expected, inputs)


def test_gradients_reach_scales_out_a_numpy_weight_and_a_second_order(library):
    x, weight = doubles((6, 7), (6, 7))
    scales = torch.rand(6, requires_grad=True), torch.rand(1, requires_grad=True)
    expected = (x @ weight.T) * scales[0][:, None] * scales[1]
    assert_same_gradients(library.linear(x, weight, scales=scales), expected, (x, weight, *scales))
    assert_same_gradients(library.linear(x, weight, out=x.new_empty(6, 6)), x @ weight.T, (x, weight))
    assert_same_gradients(library.linear(x, weight.detach().numpy()), x @ weight.T, x)
    assert torch.autograd.gradgradcheck(library.linear, (x, weight), fast_mode=True)
    assert_close(torch.func.jvp(lambda x: library.linear(x, weight), (x,), (x,))[1], x @ weight.T)


def test_gradients_and_compiling_need_no_import_of_the_package():
    script = """
import sys, torch, gemmlab as gl
library, x = gl.Library(gl.target("cpu"), {}), torch.ones(3, 3, requires_grad=True)
torch.compile(lambda x: library.matmul(x, x), fullgraph=True, backend="eager")(x).sum().backward()
assert (x.grad == 6).all() and "gemmlab.torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_operators_are_registered_as_pytorch_asks(library):
    x, weight, bias = doubles((2, 3, 7), (6, 7), 6)
    compiled = torch.compile(library.linear, fullgraph=True, backend="aot_eager")
    assert_same_gradients(compiled(x, weight, bias), functional.linear(x, weight, bias), (x, weight, bias))
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    layer = library._name, x, weight, bias, None, None, None, False
    torch.library.opcheck(torch.ops.gemmlab.linear, layer, test_utils=checks)
    torch.library.opcheck(torch.ops.gemmlab.matmul, (library._name, x, weight.T), test_utils=checks)


@pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray])
def test_a_repeated_call_skips_the_checks_and_still_sees_every_change(library, kind, monkeypatch):
    def arrays():
        return [kind(torch.randn(shape)) for shape in ((8, 8), (8, 8), 8)]

    def check(x, weight, bias, out=None):
        expected = torch.as_tensor(x @ weight.T + bias).relu()
        assert_close(torch.as_tensor(library.linear(x, weight, bias, "relu", out=out)), expected)

    x, weight, bias = arrays()
    for out in None, arrays()[0]:
        check(x, weight, bias, out)
        with monkeypatch.context() as patch:
            patch.delattr(CpuKernel, "_run")
            check(*arrays(), out)
    for _ in range(2):
        check(x, weight.T, bias)
        check(x, weight, x[:, 0])
        with pytest.raises(InputError, match="overlaps"):
            library.linear(x, weight, bias, "relu", out=x)
        with pytest.raises(InputError, match="bias has shape"):
            library.linear(x, weight, bias[:4], "relu")


def test_pytorch_hears_of_a_write_to_out(library):
    x, out = torch.randn(8, 8), torch.empty(8, 8)
    for version in 1, 2:
        library.matmul(x, x, out)
        assert out._version == version


@pytest.mark.parametrize("schedule", [{"StreamK": 0, "MacroTile0": 16}, {"StreamK": 1, "DepthU": 16}])
def test_kernels_run_on_pytorchs_threads_however_many_it_gives(schedule):
    x, w = torch.randn(40, 200), torch.randn(200, 90)
    kernel = gl.target("cpu", threads=5).kernel(gl.Problem.of(x, w), schedule)
    before = set(threading.enumerate())
    assert kernel.schedule.workers > 1
    for threads in 1, 2, 2, 6:
        torch.set_num_threads(threads)
        out = torch.full((40, 90), float("nan"))
        kernel(w.T, x.T, out.T)
        assert_close(out, x @ w, rtol=1e-4, atol=1e-4)
    assert set(threading.enumerate()) <= before


def test_a_library_follows_set_num_threads_from_any_python_thread(library, monkeypatch):
    used, starter = [], CpuKernel.starter
    monkeypatch.setattr(CpuKernel, "starter", lambda kernel, x: used.append(kernel.plan.threads) or starter(kernel, x))
    xs, w = torch.randn(6, 30, 50), torch.randn(50, 70)
    for threads in 1, 2, 1, 2:
        torch.set_num_threads(threads)
        library.matmul(xs[0], w)
    assert used == [1, 2]
    with ThreadPoolExecutor(3) as callers:
        assert_close(torch.stack(list(callers.map(lambda x: library.matmul(x, w), xs))), xs @ w, rtol=1e-4, atol=1e-4)
