"""Fused layers on an NVIDIA GPU: their operands as a model has them, PyTorch's ways to run them, and their errors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from graphs import Graph, Rotation, WrongResult

import gemmlab as gl
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import matrices
from gemmlab.targets.tensors import activate

WRONG = 0.02  # a relative error that no rounding explains


class Operands(NamedTuple):
    x: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    scales: tuple[torch.Tensor, torch.Tensor] | None  # of x and of the weight: one number each, or a column each


Way = Callable[[Operands], torch.Tensor]


def quantised(values: torch.Tensor, dtype: torch.dtype, kind: str | None) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The largest value of the tensor, or of each row, becomes the type's largest."""
    if kind is None:
        return values.to(dtype), None
    largest = values.abs().amax(dim=1, keepdim=True) if kind == "row" else values.abs().amax().reshape(1, 1)
    scale = largest / torch.finfo(dtype).max
    return (values / scale).to(dtype), scale


def compiled(activation: str | None) -> Callable[[torch.Tensor], torch.Tensor]:
    """One pass over the product, compiled for its shape."""
    if not activation:
        return lambda y: y
    torch.compiler.reset()
    return partial(torch.compile(activate, dynamic=False, fullgraph=True), activation)


class Layer(Rotation):
    def __init__(self, problem: gl.Problem) -> None:
        super().__init__(problem)
        self.epilogue = Epilogue.of(problem)
        self.of_weight, self.of_x, self.dtype = (getattr(torch, each.dtype.numpy_name) for each in matrices(problem))
        self.sets = [self._random() for _ in range(self.count)]
        self._exact = [self._in_float64(*operands) for operands in self.sets]
        self.errors: dict[Graph, float] = {}  # relative, in the Frobenius norm
        self._results: list[object] = []

    def _random(self) -> Operands:
        """Normal values, with a weight that keeps the variance of x."""
        p, normal = self.problem, partial(torch.randn, device="cuda")
        x, x_scale = quantised(normal(p.n, p.k), self.of_x, self.epilogue.scale_b)
        weight, weight_scale = quantised(normal(p.m, p.k) / p.k**0.5, self.of_weight, self.epilogue.scale_a)
        bias = normal(p.m, dtype=self.dtype) if self.epilogue.bias else None
        return Operands(x, weight, bias, None if x_scale is None else (x_scale, weight_scale))

    def _in_float64(self, x, weight, bias, scales) -> torch.Tensor:
        y = x.double() @ weight.double().T
        y = y * scales[0] * scales[1].T if scales else y
        return activate(self.epilogue.activation, y if bias is None else y + bias)

    def through(self, library: gl.Library) -> Way:
        activation, fast = self.epilogue.activation, self.epilogue.fast_accumulation
        return lambda of: library.linear(of.x, of.weight, of.bias, activation, of.scales, fast_accumulation=fast)

    def pytorch_ways(self) -> list[Way]:
        """cuBLASLt's product with its bias and scales, and then a compiled activation; or cuBLASLt's own activation."""
        epilogue, activation = self.epilogue, compiled(self.epilogue.activation)
        scaled = partial(torch._scaled_mm, out_dtype=self.dtype, use_fast_accum=epilogue.fast_accumulation)
        if epilogue.scale_a:
            return [lambda of: activation(scaled(of.x, of.weight.T, of.scales[0], of.scales[1].T, of.bias))]
        ways: list[Way] = [lambda of: activation(torch.nn.functional.linear(of.x, of.weight, of.bias))]
        if epilogue.bias and epilogue.activation in ("relu", "gelu"):
            gelu = epilogue.activation == "gelu"
            ways.append(lambda of: torch._addmm_activation(of.bias, of.x, of.weight.T, use_gelu=gelu))
        return ways

    def graph(self, way: Way) -> Graph:
        """Each set's latest result is kept, so that results rotate too. They are poisoned, made again and checked."""
        way(self.sets[0])
        graph, results = Graph(), {}
        with torch.cuda.graph(graph):
            for index in range(self.launches):
                results[index % self.count] = way(self.sets[index % self.count])
        for result in results.values():
            result.fill_(float("nan"))
        graph.replay()
        errors = [float((results[index] - exact).norm() / exact.norm()) for index, exact in enumerate(self._exact)]
        if not all(error < WRONG for error in errors):
            raise WrongResult(self.problem)
        self.errors[graph] = max(errors)
        self._results.append(results)
        return graph
