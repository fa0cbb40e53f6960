"""Tuned NVIDIA kernels beside their peers, as a Markdown table.

Products go through library.matmul, beside tuned cuBLASLt, cuBLAS (torch.mm) and Triton. Fused layers go through
library.linear, beside PyTorch's best way.

    python benchmarks/gpu.py benchmarks/suites/h100.csv
    python benchmarks/gpu.py benchmarks/suites/h100-fused.csv
    python benchmarks/gpu.py --sizes 4096x4096x4096 --trans NN --dtype f16 --target sm_80 --no-triton --no-sustained

A suite has the columns m, n, k and dtype, and either trans, or bias, activation and scales (tensor or row).
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import cublaslt
import torch
from graphs import Graph, Rotation, WrongResult, speed_ratio
from layers import Layer
from suite import heading, read_suite, row, size

import gemmlab as gl
from gemmlab.gemm.dtypes import is_fp8

ROUNDS = 21
TUNING_ROUNDS = 7
COLUMNS = "gemmlab", "Sustained", "Without PDL", "cuBLAS", "Triton"
ERROR = "Error ÷ PyTorch's"
LAYER_COLUMNS = "gemmlab", "Sustained", "Without PDL", ERROR
Matmul = Callable[..., object]


class Product(Rotation):
    """Sets of random operands as a PyTorch user has them: `x @ w` is the problem."""

    def __init__(self, problem: gl.Problem) -> None:
        super().__init__(p := problem)
        self.dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[p.dtype]
        self.sets = [
            (self._random(p.n, p.k, p.trans[1]), self._random(p.k, p.m, p.trans[0]), self._random(p.n, p.m, "N"))
            for _ in range(self.count)
        ]
        self._expected = [x.float() @ w.float() for x, w, _ in self.sets]

    def _random(self, rows: int, columns: int, letter: str) -> torch.Tensor:
        if letter == "N":
            return torch.randn(rows, columns, device="cuda", dtype=self.dtype)
        return torch.randn(columns, rows, device="cuda", dtype=self.dtype).T

    def graph(self, matmul: Matmul) -> Graph:
        """Back-to-back launches that rotate through the sets, each of whose results has been checked."""
        matmul(*self.sets[0][:2], out=self.sets[0][2])
        graph = Graph()
        with torch.cuda.graph(graph):
            for index in range(self.launches):
                x, w, out = self.sets[index % len(self.sets)]
                matmul(x, w, out=out)
        for *_, out in self.sets:
            out.fill_(float("nan"))
        graph.replay()
        # An element may be off by its own rounding, and by a little of a typical one, as cuBLAS may round partial sums.
        for (*_, out), expected in zip(self.sets, self._expected, strict=True):
            allowed = torch.finfo(self.dtype).eps * (expected.abs() + 4 * self.problem.k**0.5)
            if not ((out - expected).abs() <= allowed).all():
                raise WrongResult(self.problem)
        return graph

    def best_cublaslt(self) -> list[Graph]:
        """The fastest algorithm in a race, and the fastest in a burst, which may be another that needs less power."""
        graphs = []
        for index, algorithm in enumerate(cublaslt.algorithms(self.problem)):
            try:
                graphs.append(self.graph(algorithm))
            except WrongResult:
                print(f"cuBLASLt's algorithm {index} is wrong for {self.problem}, and is left out.")
        return list(dict.fromkeys([self.ranked(graphs, TUNING_ROUNDS)[0], min(graphs, key=self.burst)]))

    def best_triton(self) -> Graph:
        from triton_baseline import variants

        return self.ranked([self.graph(variant) for variant in variants()], 1)[0]


class Comparison(NamedTuple):
    their_us: float
    our_us: float
    ratios: dict[str, float]  # by column


def without_pdl(library: gl.Library, problem: gl.Problem) -> gl.Library | None:
    winner = library.winners[problem]
    if "DependentLaunch" not in winner:
        return None
    return gl.Library(library.target, {problem: winner | {"DependentLaunch": 0}})


def compare(rotation: Rotation, graphs: dict[str, Graph], peers: list[Graph], *, sustained: bool) -> Comparison:
    """Each graph's speed over that of the peer that does best against gemmlab."""
    times = rotation.race([*peers, *graphs.values()], ROUNDS)
    ours = times[graphs["gemmlab"]]
    theirs = min((times[graph] for graph in peers), key=lambda peer: speed_ratio(ours, peer))
    ratios = {name: speed_ratio(times[graph], theirs) for name, graph in graphs.items()}
    if sustained:
        best_us = min(rotation.sustained(graph, median(times[graph])) for graph in peers)
        ratios["Sustained"] = best_us / rotation.sustained(graphs["gemmlab"], median(ours))
    return Comparison(median(theirs), median(ours), ratios)


def compare_product(library: gl.Library, problem: gl.Problem, options: argparse.Namespace) -> Comparison:
    product = Product(problem)
    graphs = {"gemmlab": product.graph(library.matmul), "cuBLAS": product.graph(torch.mm)}
    if plain := without_pdl(library, problem):
        graphs["Without PDL"] = product.graph(plain.matmul)
    if not options.no_triton:
        graphs["Triton"] = product.best_triton()
    return compare(product, graphs, product.best_cublaslt(), sustained=not options.no_sustained)


def compare_layer(library: gl.Library, problem: gl.Problem, options: argparse.Namespace) -> Comparison:
    """The error is set against the smaller of the peers' errors, whichever peer is faster."""
    layer = Layer(problem)
    graphs = {"gemmlab": layer.graph(layer.through(library))}
    if plain := without_pdl(library, problem):
        graphs["Without PDL"] = layer.graph(layer.through(plain))
    peers = [layer.graph(way) for way in layer.pytorch_ways()]
    result = compare(layer, graphs, peers, sustained=not options.no_sustained)
    result.ratios[ERROR] = layer.errors[graphs["gemmlab"]] / min(layer.errors[peer] for peer in peers)
    return result


def read_problems() -> tuple[list[gl.Problem], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, nargs="?")
    parser.add_argument("--sizes", nargs="+", default=[], metavar="MxNxK")
    parser.add_argument("--trans", nargs="+", default=[None])
    parser.add_argument("--dtype", choices=["bf16", "f16"])
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--no-triton", action="store_true")
    parser.add_argument("--no-sustained", action="store_true")
    parser.add_argument(
        "--fast-accumulation", action="store_true", help="only the fp8 layers, with both sides in that mode"
    )
    options, problems = parser.parse_args(), []
    for trans in options.trans:
        problems += read_suite(options.suite, trans=trans, dtype=options.dtype) if options.suite else []
        problems += [
            gl.Problem.parse(text, trans=trans or "TN", dtype=options.dtype or "bf16") for text in options.sizes
        ]
    if options.fast_accumulation:
        problems = [replace(p, epilogue=f"{p.epilogue}+fast_accumulation") for p in problems if is_fp8(p.dtype)]
    if not problems:
        parser.error("name a suite or some --sizes")
    return problems, options


def tabulate(problems: list[gl.Problem], target: Any, options: argparse.Namespace, *, fused: bool) -> None:
    peer, names, comparison = (
        ("PyTorch", LAYER_COLUMNS, compare_layer) if fused else ("cuBLASLt", COLUMNS, compare_product)
    )
    print("Ratios are speed ÷ PyTorch's best way." if fused else "Ratios are speed ÷ tuned cuBLASLt.")
    heading("m×n×k", f"{peer} µs", "gemmlab µs", "TFLOPS", *names, "Candidates", "Tuning, s", "Winner")
    columns: dict[str, list[float]] = {name: [] for name in names}
    for problem in problems:
        began = time.perf_counter()
        study = gl.tune([problem], target=target, budget=options.budget, seconds=options.seconds, progress=False)
        tuning = study.measured, f"{time.perf_counter() - began:.1f}"
        their_us, our_us, ratios = comparison(study.library(), problem, options)
        for name, ratio in ratios.items():
            columns[name].append(ratio)
        times = f"{their_us:.1f}", f"{our_us:.1f}", f"{problem.flops / our_us / 1e6:.0f}"
        cells = (f"{ratios[name]:.3f}" if name in ratios else "" for name in names)
        label = f"{size(problem)} {problem.dtype} {problem.epilogue}" if fused else size(problem)
        row([label, *times, *cells, *tuning, study.winners()[problem].removeprefix(f"{target.name}_")])
        if faults := study.results.query("status != 'ok'")[["solution", "note"]].to_numpy().tolist():
            print(f"Failed candidates: {faults}")
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min), ("Highest", max):
        cells = (f"{summary(values):.3f}" if values else "" for values in columns.values())
        row([name, "", "", "", *cells, "", "", ""])


def main() -> None:
    problems, options = read_problems()
    target = gl.target(options.target)
    print(f"{target.device}. PyTorch {torch.__version__}, cuBLASLt {cublaslt.version()}.")
    for fused in False, True:
        if chosen := [problem for problem in problems if bool(problem.epilogue) == fused]:
            tabulate(chosen, target, options, fused=fused)


if __name__ == "__main__":
    main()
