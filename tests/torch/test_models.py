"""workload, accelerate and restore. `force` keeps every outcome independent of the clock."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import gemmlab as gl
from gemmlab.errors import InputError
from gemmlab.torch import accelerate, acceleration, restore, workload

WIDTH = 16  # every layer is this square, so that the tests share a few kernels


@pytest.fixture(autouse=True)
def few_kernels(monkeypatch):
    """Only the kernels that a test calls are assembled."""
    monkeypatch.setattr(gl.Library, "warm_up", lambda *_, timed: None)
    monkeypatch.setattr(acceleration, "USUAL_COUNTS", (6,))


@pytest.fixture
def x():
    return torch.randn(2, 3, WIDTH)


def square():
    return nn.Linear(WIDTH, WIDTH)


def mlp():
    return nn.Sequential(square(), nn.GELU(), square())


def accelerated(library, model, *, pack=True):
    """The model, and an untouched copy."""
    plain = copy.deepcopy(model)
    accelerate(model, library, pack, force=True)
    return model, plain


def transformer(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": WIDTH}
    if name == "GPT2":
        config = transformers.GPT2Config(**sizes, n_inner=WIDTH, bos_token_id=0, eos_token_id=0, use_cache=False)
        return transformers.GPT2LMHeadModel(config).eval()
    config = getattr(transformers, f"{name}Config")(**sizes, intermediate_size=WIDTH, use_cache=False)
    return getattr(transformers, f"{name}Model")(config).eval()


@pytest.mark.parametrize(
    ("name", "pack", "fused"),
    [("Bert", True, "gelu_erf"), ("GPT2", True, "gelu"), ("GPT2", False, "gelu"), ("Llama", True, "silu")],
)
@torch.no_grad()
def test_a_transformer_gives_the_same_outputs_with_no_product_of_pytorchs(library, products, name, pack, fused):
    model, tokens = transformer(name), torch.randint(WIDTH, (2, 3))
    for parameter in model.parameters():
        parameter.normal_(std=0.3)
    classes, keys = [type(each) for each in model.modules()], list(model.state_dict())
    expected, theirs = products(lambda: model(tokens)[0])
    table = accelerate(model, library, pack, force=True)
    found, left = products(lambda: model(tokens)[0])
    assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert (left, len(table), list(table["activation"].dropna())) == (0, theirs, [fused] * 2)
    assert set(table["packed_bytes"] > 0) == {pack} and list(model.state_dict()) == keys
    restore(model)
    assert [type(each) for each in model.modules()] == classes and torch.equal(model(tokens)[0], expected)


def test_a_workload_has_each_problem_with_its_calls_and_leaves_the_model_alone(x):
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.ReLU(), nn.Flatten(0, 1), nn.BatchNorm1d(8), nn.Linear(8, 4, False))
    found = workload(model, [x, (x,), {"input": x[:1]}])
    assert dict(zip(map(str, found.problems), found.weights, strict=True)) == {
        "8×6×16 f32 TN epilogue=bias+relu": 2,
        "4×6×8 f32 TN": 2,
        "8×3×16 f32 TN epilogue=bias+relu": 1,
        "4×3×8 f32 TN": 1,
    }
    assert model.training and model[3].num_batches_tracked == 0 and not model[0]._forward_hooks
    assert gl.Study(found).problems == gl.Study(found.problems).problems
    with torch.autocast("cpu"):
        assert {problem.dtype for problem in workload(model, x).problems} == {"bf16"}
    assert all("packed_a" in problem.epilogue for problem in workload(model, x, pack=True).problems)


def test_bad_arguments_are_named(library, x):
    for call, message in [
        (lambda: workload(mlp(), ["text"]), "one is a str"),
        (lambda: workload(nn.ReLU(), [x]), "nothing to tune"),
        (lambda: accelerate(library, mlp()), "must be a torch.nn.Module"),
        (lambda: accelerate(mlp(), "mine.yaml"), "takes a library"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with torch.no_grad(), pytest.raises(RuntimeError, match="cannot be multiplied"):
        accelerated(library, mlp())[0](x[..., :5])


def test_a_layer_that_we_cannot_run_stays_pytorchs_and_the_table_says_why(library):
    layers = {
        "bf16": square().bfloat16(),
        "meta": square().to("meta"),
        "subclass": nn.MultiheadAttention(WIDTH, 2).out_proj,
        "computed": prune.identity(square(), "weight"),
    }
    table = accelerate(nn.ModuleDict(layers), library, force=True)
    assert set(table["runs_on"]) == {"PyTorch"} and all(name in why for name, why in table[["layer", "why"]].values)
    assert type(layers["bf16"]) is nn.Linear
    assert "the library is for" in accelerate(square(), gl.Library(gl.target("gfx942"), {}))["why"].item()


@torch.no_grad()
def test_pytorch_keeps_the_token_counts_at_which_it_is_faster(library, products, monkeypatch):
    monkeypatch.setattr(acceleration, "USUAL_COUNTS", (1, 6))
    ratios = iter([0.5, 2.0, 0.5, 0.9])
    monkeypatch.setattr(acceleration, "speed_ratio", lambda *_: next(ratios))
    layer = square()
    assert accelerate(layer, library, True)["why"].item().endswith("PyTorch keeps the counts near 1")
    assert [products(lambda n=n: layer(torch.ones(n, WIDTH)))[1] for n in (1, 2, 5, 6)] == [1, 1, 0, 0]
    assert accelerate(layer, library, True)["why"].item() == "slower: 0.50× at 1, 0.90× at 6 tokens"
    assert type(layer) is nn.Linear


def test_timing_the_layers_draws_none_of_pytorchs_random_numbers(library):
    model = mlp()
    before = torch.get_rng_state()
    assert (accelerate(model, library, True)["speedup"] > 0).all()
    assert torch.equal(torch.get_rng_state(), before)


class Parent(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = square(), nn.GELU()


class Functional(Parent):
    def forward(self, x):
        return self.act(x) * functional.gelu(self.fc(x.flatten(0, 1))).view(x.shape)


class ReadTwice(Parent):
    def forward(self, x):
        y = self.fc(x)
        return self.act(y) + y


class Branching(Parent):
    def forward(self, x):
        return self.act(self.fc(x)) if torch.is_grad_enabled() else self.fc(x)


class Dropping(Parent):
    def forward(self, x):
        return functional.dropout(self.act(self.fc(x)), 1.0, self.training)


class Keeping(Parent):
    def forward(self, x):
        self.sums = self.fc(x)
        return self.act(self.sums)


@pytest.mark.parametrize("kind", [Functional, ReadTwice, Branching, Dropping, Keeping])
def test_an_activation_is_fused_only_where_nothing_else_can_read_the_sums(library, x, kind):
    model = kind()
    plain = copy.deepcopy(model).eval()
    table = accelerate(model, library, True, force=True)
    assert table["activation"].notna().item() == (kind is Functional)
    with torch.no_grad():
        assert_close(model.eval()(x), plain(x))


@torch.no_grad()
def test_a_fused_model_may_still_be_observed_and_rearranged(library, x):
    model, plain = accelerated(library, mlp())
    assert_close(model[0](x), plain[0](x))
    assert_close(model[:2](x), plain[:2](x))
    seen = []
    for index in 0, 1:
        with model[index].register_forward_hook(lambda _, inputs, y: seen.append(y)):
            assert_close(model(x), plain(x))
    assert_close(seen, [plain[0](x), plain[:2](x)])
    for change in (
        lambda each: each.__setitem__(1, nn.Tanh()),
        lambda each: parametrize.register_parametrization(each[2], "weight", nn.Sigmoid()),
        lambda each: prune.l1_unstructured(each[0], "weight", 0.5),
    ):
        change(model), change(plain)
        assert_close(model(x), plain(x))
    restore(model)
    assert_close(model(x), plain(x))


def replace_twice(layer):
    for _ in range(2):
        layer.weight = nn.Parameter(layer.weight.data.mul_(2))


def step_unseen(layer):
    with torch.enable_grad():
        layer(torch.ones(WIDTH)).sum().backward()
    layer.weight.data -= layer.weight.grad


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "loaded": lambda layer: layer.load_state_dict(square().state_dict()),
    "assigned": lambda layer: layer.load_state_dict(square().state_dict(), assign=True),
    "data replaced": lambda layer: setattr(layer.weight, "data", torch.randn(WIDTH, WIDTH)),
    "data transposed": lambda layer: setattr(layer.weight, "data", layer.weight.data.T),
    "new parameter": replace_twice,
    "there and back": lambda layer: layer.half().float(),
    "bias": lambda layer: layer.bias.data.add_(1),
    "trained": step_unseen,
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_packed_weight_follows_every_change_that_can_be_noticed(library, x, change):
    layer, _ = accelerated(library, square())
    CHANGES[change](layer)
    assert_close(layer(x), functional.linear(x, layer.weight, layer.bias))


@torch.no_grad()
def test_an_unseen_write_needs_packing_again_and_without_packing_nothing_is_stale(library, x):
    (packed, plain), (unpacked, _) = accelerated(library, square()), accelerated(library, square(), pack=False)
    for layer in packed, unpacked:
        layer.weight.data.zero_()
    assert_close(unpacked(x), unpacked.bias.expand_as(x))
    assert_close(packed(x), plain(x))
    assert_close(accelerated(library, packed)[0](x), packed.bias.expand_as(x))
    with torch.inference_mode():
        layer = square()
        assert "not packed" in accelerate(layer, library, True, force=True)["why"].item()
        layer.weight.zero_()
        assert_close(layer(x), layer.bias.expand_as(x))


@torch.no_grad()
def test_copies_files_and_conversions(library, products, x):
    model, plain = accelerated(library, mlp())
    twin = copy.deepcopy(model)
    twin[2].weight.zero_()
    found, theirs = products(lambda: twin(x))
    assert theirs == 0 and torch.equal(found, twin[2].bias.expand_as(x))
    with torch.inference_mode():
        assert_close(model(x), plain(x))
    assert b"gemmlab" not in pickle.dumps(model)
    torch.save(model, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x), plain(x))
    with torch.autocast("cpu"):
        assert torch.equal(model(x), plain(x))
    assert torch.equal(model.bfloat16()(x.bfloat16()), plain.bfloat16()(x.bfloat16()))
    assert model[2]._gemmlab.packed is None
    assert model.to("meta")(x.bfloat16().to("meta")).shape == x.shape


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_gradients_transforms_and_traces_are_right(library, x):
    model, plain = accelerated(library, mlp())
    gradients = [torch.autograd.grad(each(x).sum(), list(each.parameters())) for each in (model, plain)]
    assert_close(*gradients)
    with torch.no_grad():
        other = torch.randn_like(x)
        assert_close(torch.vmap(model)(x), plain(x))
        assert_close(torch.func.jvp(model, (x,), (other,)), torch.func.jvp(plain, (x,), (other,)))
        assert_close(torch.jit.trace(model, x)(other), plain(other))
        assert_close(model(x.transpose(0, 1)), plain(x.transpose(0, 1)))
        assert model(x[:0]).shape == x[:0].shape


def test_one_compiled_graph_serves_every_token_count_and_follows_the_weights(library, x):
    model, _ = accelerated(library, nn.Sequential(*mlp(), Functional()))
    graphs = []
    compiled = torch.compile(
        model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    with torch.no_grad():
        for tokens in 3, 4:
            model[0].weight.mul_(2)
            x = torch.randn(2, tokens, WIDTH)
            assert torch.equal(compiled(x), model(x))
    (graph,) = graphs
    assert graph.code.count("gemmlab.layer") == 3
    compiled(x).sum().backward()
    assert model[0].weight.grad.any()


@torch.no_grad()
def test_a_transformer_compiles_whole_and_exports_without_us(library, products):
    model, plain = accelerated(library, transformer("GPT2"))
    tokens, compiled = torch.randint(WIDTH, (2, 3)), torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled(tokens).logits, plain(tokens).logits)
    assert products(lambda: compiled(tokens))[1] == 0
    assert "gemmlab" not in torch.export.export(model.transformer.h[0].mlp, (torch.ones(2, WIDTH),)).graph_module.code
