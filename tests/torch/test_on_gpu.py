"""Accelerated layers and library calls on an NVIDIA GPU."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import gemmlab as gl
from gemmlab.targets.cuda import driver
from gemmlab.targets.cuda.kernel import CudaKernel
from gemmlab.torch import accelerate

pytestmark = pytest.mark.gpu
WIDTH = 256


@pytest.fixture(scope="module")
def on_gpu():
    if not driver.find_card(0) or not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU, and a PyTorch that can use it")
    return gl.Library(gl.target("cuda"), {gl.Problem(WIDTH, 24, WIDTH, dtype="bf16", trans="TN"): {}})


@pytest.fixture
def models(on_gpu, monkeypatch):
    """An accelerated model and an untouched copy. Only the kernels that a test calls are compiled."""
    monkeypatch.setattr(gl.Library, "warm_up", lambda *_, timed: None)
    plain = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH, False)).cuda().bfloat16()
    model = copy.deepcopy(plain)
    assert set(accelerate(model, on_gpu, force=True)["runs_on"]) == {"gemmlab"}
    return model, plain


def random(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert (found.float() - expected.float()).abs().max() <= 0.02 * expected.float().abs().max()


@torch.inference_mode()
def test_any_token_count_and_any_address(models, products):
    model, plain = models
    for tokens in 1, 24, 77:
        x = random(tokens, WIDTH)
        found, theirs = products(lambda x=x: model(x))
        assert_close(found, plain(x))
        assert theirs == 0
    unaligned = random(24 * WIDTH + 1)[1:].view(24, WIDTH)
    assert_close(model(unaligned), plain(unaligned))


def test_a_repeated_call_skips_the_checks(on_gpu, monkeypatch):
    def check():
        x, weight, bias = random(24, WIDTH), random(WIDTH, WIDTH), random(WIDTH)
        assert_close(on_gpu.linear(x, weight, bias, out=random(24, WIDTH)), functional.linear(x, weight, bias))
        assert_close(on_gpu.matmul(x, weight.T), x @ weight.T)

    check()
    monkeypatch.setattr(CudaKernel, "_run", None)
    check()


@torch.no_grad()
def test_work_is_queued_on_the_current_stream(models):
    (model, plain), side, wanted = models, torch.cuda.Stream(), random(24, WIDTH)
    x = torch.zeros_like(wanted)
    model(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)  # on any other stream, the layers would not wait for the copy
        found = model(x.copy_(wanted))
    side.synchronize()
    assert_close(found, plain(wanted))


@pytest.mark.parametrize("tokens", [24, 23])  # the second has never been seen
@torch.no_grad()
def test_a_graph_replays_on_new_inputs_and_weights(models, tokens):
    (model, plain), x, graph = models, random(tokens, WIDTH), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = model(x)
    for _ in range(2):
        x.normal_()
        plain[2].weight.copy_(model[2].weight.normal_())
        graph.replay()
        assert_close(found, plain(x))


@pytest.mark.parametrize("backend", ["aot_eager", "cudagraphs"])
@torch.no_grad()
def test_compiled_models_give_the_same_bits(models, backend):
    model, _ = models
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for _ in range(3):
        x = random(24, WIDTH)
        assert torch.equal(compiled(x), model(x))


@torch.no_grad()
def test_an_f32_model_runs_under_autocast_and_is_pytorchs_without(on_gpu, models, products):
    (model, plain), x = (each.float() for each in models), random(24, WIDTH).float()
    assert set(accelerate(model, on_gpu, force=True)["runs_on"]) == {"gemmlab"}
    with torch.autocast("cuda", torch.bfloat16):
        found, theirs = products(lambda: model(x))
        assert_close(found, plain(x))
        assert_close(on_gpu.linear(x, plain[2].weight), plain[2](x))
    assert theirs == 0 and torch.equal(model(x), plain(x))
    assert torch.equal(model.cpu()(x.cpu()), plain.cpu()(x.cpu()))


def test_gradients(on_gpu):
    x, weight = inputs = [random(rows, WIDTH).requires_grad_() for rows in (24, WIDTH)]
    above = random(24, WIDTH)
    expected = torch.autograd.grad(x @ weight.T, inputs, above)
    for y in on_gpu.linear(x, weight), on_gpu.matmul(x, weight.T):
        for found, wanted in zip(torch.autograd.grad(y, inputs, above), expected, strict=True):
            assert_close(found, wanted)


def test_layers_are_timed_on_the_device(on_gpu, models):
    table = accelerate(models[0], on_gpu)
    assert (table["speedup"] > 0).all() and table["why"].str.contains("at 24 tokens").all()
