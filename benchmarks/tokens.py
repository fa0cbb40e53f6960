"""The GPU parts of models.py: a Llama's layers at token counts that were not tuned, alone and in a block."""

import copy
import random
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median

import torch
from graphs import Graph, Rotation, WrongResult, speed_ratio
from suite import heading, row
from torch import Tensor, nn
from torch.nn import functional

import gemmlab as gl

DEVICE, DTYPE = "cuda", torch.bfloat16
WIDTH, INNER, HEADS, KEY_HEADS = 4096, 14336, 32, 8  # Llama 3 8B's
SHAPES = (WIDTH, WIDTH), (INNER, WIDTH), (WIDTH, INNER)  # [out, in]
TUNED_COUNTS = 16, 256, 4096
COUNTS = 1, 5, 24, 50, 100, 177, 333, 600, 1100, 2000, 3333, 8000
DRAWN = 50  # further counts for each layer
BLOCK_COUNTS = 5, 100, 600, 2000
ROUNDS = 9


def problem_of(m: int, n: int, k: int) -> gl.Problem:
    return gl.Problem(m, n, k, dtype=DTYPE, trans="TN")


def tuned_problems() -> list[gl.Problem]:
    return [problem_of(m, n, k) for m, k in SHAPES for n in TUNED_COUNTS]


def captured(call: Callable[[], object]) -> tuple[Graph, object]:
    """A graph and the result that it writes. torch.cuda.graph would also empty the allocator's cache, which is slow."""
    graph, side = Graph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        call()
        side.synchronize()
        graph.capture_begin()
        result = call()
        graph.capture_end()
    torch.cuda.synchronize()
    return graph, result


class Layer(Rotation):
    def __init__(self, m: int, n: int, k: int) -> None:
        super().__init__(problem_of(m, n, k))
        random = partial(torch.randn, device=DEVICE, dtype=DTYPE)
        self.sets = [(random(n, k), random(m, k), random(n, m)) for _ in range(self.count)]

    def first_call_ms(self, library: gl.Library) -> float:
        """Until the result is there."""
        x, weight, out = self.sets[0]
        torch.cuda.synchronize()
        began = time.perf_counter()
        library.linear(x, weight, out=out)
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - began)

    def graph(self, linear: Callable[..., object]) -> Graph:
        """Back-to-back launches through the sets, of which the first and the last are checked."""

        def launches() -> None:
            for index in range(self.launches):
                x, weight, out = self.sets[index % self.count]
                linear(x, weight, out=out)

        graph, _ = captured(launches)
        for *_, out in self.sets:
            out.fill_(float("nan"))
        graph.replay()
        for x, weight, out in self.sets[0], self.sets[-1]:
            expected = x.float() @ weight.float().T
            allowed = torch.finfo(torch.bfloat16).eps * (expected.abs() + 4 * self.problem.k**0.5)
            if not ((out - expected).abs() <= allowed).all():
                raise WrongResult(self.problem)
        return graph


def cublas(x: Tensor, weight: Tensor, out: Tensor) -> None:
    torch.mm(x, weight.T, out=out)


def layers(library: gl.Library) -> None:
    """Beside it runs a copy of the library that was not warmed up, and so chooses by the model alone."""
    began, untimed = time.perf_counter(), gl.Library(library.target, library.data)
    library.warm_up()
    print(f"warm_up took {time.perf_counter() - began:.1f} s.")
    heading("m×n×k", "gemmlab, µs", "cuBLAS, µs", "Ratio", "Model alone", "First call, ms", "Kernel")
    ratios, modelled, firsts = [], [], []
    for m, k in SHAPES:
        for n in COUNTS:
            layer = Layer(m, n, k)
            firsts.append(layer.first_call_ms(library))
            graphs = [layer.graph(linear) for linear in (library.linear, untimed.linear, cublas)]
            ours, alone, theirs = layer.race(graphs, ROUNDS).values()
            ratios.append(speed_ratio(ours, theirs))
            modelled.append(speed_ratio(alone, theirs))
            times, kernel = (f"{median(us):.1f}" for us in (ours, theirs)), library.choice(layer.problem).solution
            row([f"{m}×{n}×{k}", *times, f"{ratios[-1]:.2f}", f"{modelled[-1]:.2f}", f"{firsts[-1]:.1f}", kernel])
    row(["Geometric mean", "", "", *(f"{geometric_mean(each):.3f}" for each in (ratios, modelled)), "", ""])
    row(["Worst", "", "", f"{min(ratios):.2f}", f"{min(modelled):.2f}", f"{max(firsts):.1f}", ""])


def drawn(library: gl.Library) -> None:
    """Counts at random, as many in each doubling from 1 to 8,000."""
    library.warm_up()
    heading("m×k", "Counts", "Geometric mean", "Below 0.95", "Below 0.90", "The three worst")
    draw = random.Random(0)
    for m, k in SHAPES:
        ratios = {}
        while len(ratios) < DRAWN:
            if (n := round(max(COUNTS) ** draw.random())) not in (*TUNED_COUNTS, *ratios):
                layer = Layer(m, n, k)
                ratios[n] = speed_ratio(
                    *layer.race([layer.graph(library.linear), layer.graph(cublas)], ROUNDS).values()
                )
        below = (sum(ratio < mark for ratio in ratios.values()) for mark in (0.95, 0.90))
        worst = ", ".join(f"{ratios[n]:.2f} at {n:,}" for n in sorted(ratios, key=ratios.__getitem__)[:3])
        row([f"{m}×{k}", len(ratios), f"{geometric_mean(ratios.values()):.3f}", *below, worst])


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    """Grouped-query attention with rotary positions, and a gated feed-forward network, each after an RMS norm."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, WIDTH // HEADS * KEY_HEADS, bias=False) for _ in range(2))
        self.first_norm, self.second_norm, self.gated = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH), Gated()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normal = self.first_norm(x)
        projections = self.query(normal), self.key(normal), self.value(normal)
        query, key, value = [each.unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2) for each in projections]
        query, key = rotated(query, cos, sin), rotated(key, cos, sin)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.gated(self.second_norm(x))


def rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def block_inputs(tokens: int) -> list[Tensor]:
    half = WIDTH // HEADS // 2
    angles = torch.outer(torch.arange(float(tokens)), 5e5 ** (-torch.arange(half) / half))
    inputs = [each.to(DEVICE, DTYPE) for each in (torch.randn(1, tokens, WIDTH), angles.cos(), angles.sin())]
    for each in inputs:  # so that one compiled graph serves every count
        torch._dynamo.maybe_mark_dynamic(each, each.ndim - 2)
    return inputs


def microseconds(calls: dict[str, Callable[[], object]], repeats: int = 10) -> dict[str, list[float]]:
    """By the host's clock, since without a graph the host may be the slower of the two."""
    found: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    for turn in range(ROUNDS):
        for name in order[turn % len(order) :] + order[: turn % len(order)]:
            calls[name]()
            torch.cuda.synchronize()
            began = time.perf_counter()
            for _ in range(repeats):
                calls[name]()
            torch.cuda.synchronize()
            found[name].append(1e6 * (time.perf_counter() - began) / repeats)
    return found


@torch.no_grad()
def block(library: gl.Library, *, compiled: bool) -> None:
    """The gate's fused layer, and those of the keys and values, were not tuned at any count."""
    with torch.device(DEVICE):
        plain = Block().to(DTYPE).eval()
    fast = copy.deepcopy(plain)
    print(f"\n{gl.torch.accelerate(fast, library).to_string()}")
    race_blocks({"Eager": plain, "gemmlab": fast})
    if compiled:  # apart, as it takes the longest
        both = {"torch.compile": plain, "gemmlab, compiled": fast}
        race_blocks({"Eager": plain} | {name: torch.compile(each, fullgraph=True) for name, each in both.items()})


def race_blocks(blocks: dict[str, Callable[..., Tensor]]) -> None:
    heading("Tokens", *(f"{name}{how}, µs" for name in blocks for how in ("", " in a graph")), "Error")
    for tokens in BLOCK_COUNTS:
        inputs, calls, errors = block_inputs(tokens), {}, []
        expected, kept = blocks["Eager"](*inputs).float(), []
        for name, each in blocks.items():
            graph, result = captured(partial(each, *inputs))
            result.fill_(float("nan"))
            graph.replay()
            errors.append(float((result - expected).norm() / expected.norm()))
            kept.append(result)
            calls |= {name: partial(each, *inputs), f"{name} in a graph": graph.replay}
        if not all(error < 0.02 for error in errors):
            raise WrongResult(f"the block at {tokens} tokens: {errors}")
        row([tokens, *(f"{median(us):.0f}" for us in microseconds(calls).values()), f"{max(errors):.0e}"])
