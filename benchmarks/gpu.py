"""Tuned NVIDIA kernels, through library.matmul, beside cuBLAS (torch.mm) and Triton. Prints Markdown.

    python benchmarks/gpu.py SUITE.csv
    python benchmarks/gpu.py --sizes 4096x4096x4096 --trans NN --dtype f16 --target sm_80 --no-triton

A suite has the columns m, n, k, trans and dtype.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import torch
from suite import heading, read_suite, row, size

import gemmlab as gl

ROUNDS = 15
ROTATION_BYTES = 800e6  # 16 times an H100's L2 cache, so that not even evict-first loads can leave much of a set there
GRAPH_US = 2000
Matmul = Callable[..., object]


class Product:
    """Sets of random operands as a PyTorch user has them: `x @ w` is the problem."""

    def __init__(self, problem: gl.Problem) -> None:
        self.problem, p = problem, problem
        self.dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[p.dtype]
        count = min(int(ROTATION_BYTES / 2 / (p.m * p.k + p.k * p.n + p.m * p.n)) + 1, 128)
        self.sets = [
            (self._random(p.n, p.k, p.trans[1]), self._random(p.k, p.m, p.trans[0]), self._random(p.n, p.m, "N"))
            for _ in range(count)
        ]
        self._expected = [x.float() @ w.float() for x, w, _ in self.sets]
        rough_us = 3 + max(p.flops / 7e8, 2 * (p.m + p.n) * p.k / 3e6)
        self.launches = count * (int(GRAPH_US / rough_us / count) + 1)

    def _random(self, rows: int, columns: int, letter: str) -> torch.Tensor:
        if letter == "N":
            return torch.randn(rows, columns, device="cuda", dtype=self.dtype)
        return torch.randn(columns, rows, device="cuda", dtype=self.dtype).T

    def graph(self, matmul: Matmul) -> torch.cuda.CUDAGraph:
        """Back-to-back launches that rotate through the sets, each of whose results has been checked."""
        matmul(*self.sets[0][:2], out=self.sets[0][2])
        graph = torch.cuda.CUDAGraph()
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
            assert ((out - expected).abs() <= allowed).all(), f"a wrong result for {self.problem}"
        return graph

    def race(self, graphs: dict[object, torch.cuda.CUDAGraph], rounds: int) -> dict[object, float]:
        """Median microseconds a launch. Everything is queued at once, so the GPU never rests."""
        order, marks = list(graphs), {name: [] for name in graphs}
        for turn in range(rounds):
            for name in order[turn % len(order) :] + order[: turn % len(order)]:
                start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                graphs[name].replay()
                start.record()
                graphs[name].replay()
                stop.record()
                marks[name].append((start, stop))
        torch.cuda.synchronize()
        return {
            name: median(a.elapsed_time(b) for a, b in pairs) * 1000 / self.launches for name, pairs in marks.items()
        }

    def best_triton(self) -> torch.cuda.CUDAGraph:
        from triton_baseline import variants

        graphs = {variant: self.graph(variant) for variant in variants()}
        times = self.race(graphs, 1)
        return graphs[min(times, key=times.get)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, nargs="?")
    parser.add_argument("--sizes", nargs="+", default=[], metavar="MxNxK")
    parser.add_argument("--trans", nargs="+", default=[None])
    parser.add_argument("--dtype", choices=["bf16", "f16"])
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--no-triton", action="store_true")
    options, problems = parser.parse_args(), []
    for trans in options.trans:
        problems += read_suite(options.suite, trans=trans, dtype=options.dtype) if options.suite else []
        problems += [
            gl.Problem.parse(text, trans=trans or "TN", dtype=options.dtype or "bf16") for text in options.sizes
        ]
    if not problems:
        parser.error("name a suite or some --sizes")
    target = gl.target(options.target)
    print(f"{target.device}, {problems[0].dtype}. PyTorch {torch.__version__}. Ratios are speed ÷ cuBLAS.")
    heading("m×n×k", "cuBLAS µs", "gemmlab µs", "TFLOPS", "gemmlab", "Without PDL", "Triton", "Tuning, s", "Winner")
    ratios: dict[object, list[float]] = {"gemmlab": [], "plain": [], "Triton": []}
    for problem in problems:
        began = time.perf_counter()
        study = gl.tune([problem], target=target, budget=options.budget, seconds=options.seconds, progress=False)
        seconds, library, product = time.perf_counter() - began, study.library(), Product(problem)
        graphs = {"cuBLAS": product.graph(torch.mm), "gemmlab": product.graph(library.matmul)}
        if "DependentLaunch" in target.forks:
            plain = gl.Library(target, {problem: library.winners[problem] | {"DependentLaunch": 0}})
            graphs["plain"] = product.graph(plain.matmul)
        if not options.no_triton:
            graphs["Triton"] = product.best_triton()
        us = product.race(graphs, ROUNDS)
        for name in us.keys() & ratios:
            ratios[name].append(us["cuBLAS"] / us[name])
        times = f"{us['cuBLAS']:.1f}", f"{us['gemmlab']:.1f}", f"{problem.flops / us['gemmlab'] / 1e6:.0f}"
        latest = (f"{values[-1]:.2f}" if values else "" for values in ratios.values())
        row(
            [size(problem), *times, *latest, f"{seconds:.1f}", study.winners()[problem].removeprefix(f"{target.name}_")]
        )
        if faults := study.results.query("status != 'ok'")[["solution", "note"]].to_numpy().tolist():
            print(f"Failed candidates: {faults}")
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        row([name, "", "", "", *(f"{summary(values):.3f}" if values else "" for values in ratios.values()), "", ""])


if __name__ == "__main__":
    main()
