"""Tuned NVIDIA kernels, through library.matmul, beside tuned cuBLASLt, cuBLAS (torch.mm) and Triton. Prints Markdown.

    python benchmarks/gpu.py benchmarks/suites/h100.csv
    python benchmarks/gpu.py --sizes 4096x4096x4096 --trans NN --dtype f16 --target sm_80 --no-triton --no-sustained

A suite has the columns m, n, k, trans and dtype.
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import cublaslt
import torch
from suite import heading, read_suite, row, size

import gemmlab as gl

ROUNDS = 21
TUNING_ROUNDS = 7
ROTATION_BYTES = 800e6  # 16 times an H100's L2 cache, so that not even evict-first loads can leave much of a set there
GRAPH_US = 2000
REST_SECONDS = 0.04
WARM_UP_SECONDS = 0.25  # the power limit takes hold within this time
SUSTAINED_SECONDS = 1.0  # at the limit the clock dips once a second, so a whole period is timed
COLUMNS = "gemmlab", "Sustained", "Without PDL", "cuBLAS", "Triton"
Matmul = Callable[..., object]
Graph = torch.cuda.CUDAGraph
Marks = tuple[torch.cuda.Event, torch.cuda.Event]


class WrongResult(Exception):
    pass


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

    def _queue(self, graph: Graph, warm_ups: int = 1, replays: int = 1) -> Marks:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(warm_ups):
            graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        stop.record()
        return start, stop

    def _us(self, marks: Marks, replays: int = 1) -> float:
        start, stop = marks
        stop.synchronize()
        return 1000 * start.elapsed_time(stop) / (replays * self.launches)

    def race(self, graphs: list[Graph], rounds: int) -> dict[Graph, list[float]]:
        """Microseconds a launch in each round. Everything is queued at once, so the GPU never rests."""
        marks: dict[Graph, list[Marks]] = {graph: [] for graph in graphs}
        for turn in range(rounds):
            for graph in graphs[turn % len(graphs) :] + graphs[: turn % len(graphs)]:
                marks[graph].append(self._queue(graph))
        return {graph: [self._us(pair) for pair in pairs] for graph, pairs in marks.items()}

    def burst(self, graph: Graph) -> float:
        """Microseconds a launch on a rested GPU."""
        time.sleep(REST_SECONDS)
        return self._us(self._queue(graph))

    def sustained(self, graph: Graph, rough_us: float) -> float:
        """Microseconds a launch when it runs alone for long enough to settle the clock by its own use of power."""
        per_second = 1e6 / (rough_us * self.launches)
        warm_ups, replays = (math.ceil(seconds * per_second) for seconds in (WARM_UP_SECONDS, SUSTAINED_SECONDS))
        return self._us(self._queue(graph, warm_ups, replays), replays)

    def ranked(self, graphs: list[Graph], rounds: int) -> list[Graph]:
        times = self.race(graphs, rounds)
        return sorted(graphs, key=lambda graph: speed_ratio(times[graphs[0]], times[graph]))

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


def speed_ratio(times: list[float], peer_times: list[float]) -> float:
    """The clock wanders by a tenth during a race, so times are compared only within a round."""
    return median(theirs / ours for ours, theirs in zip(times, peer_times, strict=True))


def compare(library: gl.Library, problem: gl.Problem, options: argparse.Namespace) -> tuple[float, float, dict]:
    """cuBLASLt's microseconds, gemmlab's, and each column's speed over that of cuBLASLt's better finalist."""
    product, winner = Product(problem), library.winners[problem]
    graphs = {"gemmlab": product.graph(library.matmul), "cuBLAS": product.graph(torch.mm)}
    if "DependentLaunch" in winner:
        plain = gl.Library(library.target, {problem: winner | {"DependentLaunch": 0}})
        graphs["Without PDL"] = product.graph(plain.matmul)
    if not options.no_triton:
        graphs["Triton"] = product.best_triton()
    finalists = product.best_cublaslt()
    times = product.race([*finalists, *graphs.values()], ROUNDS)
    ours = times[graphs["gemmlab"]]
    theirs = min((times[graph] for graph in finalists), key=lambda peer: speed_ratio(ours, peer))
    ratios = {name: speed_ratio(times[graph], theirs) for name, graph in graphs.items()}
    if not options.no_sustained:
        best_us = min(product.sustained(graph, median(times[graph])) for graph in finalists)
        ratios["Sustained"] = best_us / product.sustained(graphs["gemmlab"], median(ours))
    return median(theirs), median(ours), ratios


def main() -> None:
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
    options, problems = parser.parse_args(), []
    for trans in options.trans:
        problems += read_suite(options.suite, trans=trans, dtype=options.dtype) if options.suite else []
        problems += [
            gl.Problem.parse(text, trans=trans or "TN", dtype=options.dtype or "bf16") for text in options.sizes
        ]
    if not problems:
        parser.error("name a suite or some --sizes")
    target = gl.target(options.target)
    print(f"{target.device}, {problems[0].dtype}. PyTorch {torch.__version__}, cuBLASLt {cublaslt.version()}.")
    print("Ratios are speed ÷ tuned cuBLASLt.")
    heading("m×n×k", "cuBLASLt µs", "gemmlab µs", "TFLOPS", *COLUMNS, "Candidates", "Tuning, s", "Winner")
    columns: dict[str, list[float]] = {name: [] for name in COLUMNS}
    for problem in problems:
        began = time.perf_counter()
        study = gl.tune([problem], target=target, budget=options.budget, seconds=options.seconds, progress=False)
        tuning = study.measured, f"{time.perf_counter() - began:.1f}"
        their_us, our_us, ratios = compare(study.library(), problem, options)
        for name, ratio in ratios.items():
            columns[name].append(ratio)
        times = f"{their_us:.1f}", f"{our_us:.1f}", f"{problem.flops / our_us / 1e6:.0f}"
        cells = (f"{ratios[name]:.3f}" if name in ratios else "" for name in COLUMNS)
        row([size(problem), *times, *cells, *tuning, study.winners()[problem].removeprefix(f"{target.name}_")])
        if faults := study.results.query("status != 'ok'")[["solution", "note"]].to_numpy().tolist():
            print(f"Failed candidates: {faults}")
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        row(
            [name, "", "", "", *(f"{summary(values):.3f}" if values else "" for values in columns.values()), "", "", ""]
        )


if __name__ == "__main__":
    main()
