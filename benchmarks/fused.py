"""Fused CPU kernels: their speed beside PyTorch, and a check of many random ones. Prints Markdown.

    python benchmarks/fused.py speed                  the suite's layers with a bias and gelu, on one thread
    python benchmarks/fused.py check --count 2000     random candidates and epilogues on ragged sizes

Run the first on a quiet machine. It needs PyTorch.
"""

import argparse
import csv
import os
import random
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from cpu import race, ratio, tuned
from suite import heading, row, size

import gemmlab as gl
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.targets import reference
from gemmlab.targets.cpu.harness import CpuHarness

FORMS = {"gelu": "tanh", "gelu_erf": "none"}  # PyTorch's `approximate`
SCALES = [(None, None), (None, None), ("row", "row"), ("tensor", "tensor"), ("row", "tensor"), ("tensor", "row")]
SMALL = {"MacroTile0": [0, 16, 40, 96], "MacroTile1": [0, 8, 30], "DepthU": [1, 5, 16, 64], "StreamKGrid": [0, 2, 5]}


def speed(options: argparse.Namespace) -> None:
    """Both sides take the same tensors' memory, with the weight as PyTorch stores it, and allocate their result."""
    import torch
    from torch.nn import functional

    torch.set_num_threads(1)
    target = gl.target("cpu", threads=1)
    print(f"{target.device}. PyTorch {torch.__version__}. Rates are GFLOPS, and errors the largest against float64.")
    with options.suite.open(newline="") as file:
        sizes = [[int(line[name]) for name in "mnk"] for line in csv.DictReader(file) if line["family"] == "layer"]
    heading("m×n×k", "Form", "gemmlab", "PyTorch", "Ratio", "Our error", "PyTorch's", "Candidates (s)", "Winner")
    ratios: dict[str, list[float]] = {form: [] for form in FORMS}
    for m, n, k in sizes:
        tensors = torch.randn(n, k), torch.randn(m, k) / k**0.5, torch.randn(m)
        x, weight, bias = (tensor.numpy() for tensor in tensors)
        problem = gl.Problem.linear(x, weight, bias, "gelu")
        library, winner, candidates, seconds = tuned(problem, target, options)
        for form, approximate in FORMS.items():

            def theirs(tensors: tuple = tensors, approximate: str = approximate) -> object:
                return functional.gelu(functional.linear(*tensors), approximate=approximate)

            exact = reference.activated(form, x.astype(float) @ weight.T + bias)
            poisoned = library.linear(x, weight, bias, form, out=np.full((n, m), np.nan, "f4"))
            errors = [np.abs(np.asarray(found) - exact).max() for found in (poisoned, theirs())]
            assert errors[0] < 1e-4, f"a wrong result for {problem}"
            rates = race(problem, {"ours": partial(library.linear, x, weight, bias, form), "theirs": theirs}, 1)
            ratios[form].append(ratio(rates["ours"], rates["theirs"]))
            figures = *(f"{np.median(rate):.1f}" for rate in rates.values()), f"{ratios[form][-1]:.2f}"
            row([size(problem), form, *figures, *(f"{e:.1e}" for e in errors), f"{candidates} ({seconds:.0f})", winner])
    for form, found in ratios.items():
        row(["Geometric mean", form, "", "", f"{geometric_mean(found):.3f}", "", "", "", ""])


def drawn_kernel(name: str, seed: int) -> object:
    draw = random.Random(seed)
    activation = draw.choice([None, *ACTIVATIONS])
    epilogue = Epilogue(not activation or draw.random() < 0.7, activation, *draw.choice(SCALES))
    m, n, k = draw.randint(1, 150) * (2 if epilogue.gated else 1), draw.randint(1, 100), draw.randint(0, 300)
    kind = draw.choice([1, 1, 3]), draw.choice(["f32", "f64"]), draw.choice(["NN", "NT", "TN", "TT"])
    problem = gl.Problem(m, n, k, *kind, epilogue=epilogue.text)
    problem = replace(problem, **{f"ld{matrix}": problem.stored(matrix)[2] + draw.choice([0, 3]) for matrix in "abd"})
    target = gl.target(name, threads=draw.choice([1, 2, 3]))
    lists = {name: fork.values for name, fork in target.forks.items()} | SMALL | {"StreamK": [draw.randrange(6)]}
    lists.pop("DebugPersistentKernelLoopForever", None)
    kernel = target.kernel(problem, target.space([problem]).replace(lists).sample(1, seed)[0])
    _ = kernel.binary
    return kernel


def check(options: argparse.Namespace) -> None:
    """Every element against float64, with D poisoned and every array among NaNs. It runs in this process."""
    names = ["avx512", "avx2"] if gl.target("cpu").name == "avx512" else [gl.target("cpu").name]
    seeds, counts = range(options.seed, options.seed + options.count), Counter[str]()
    with ThreadPoolExecutor(os.cpu_count()) as assemblers:
        kernels = assemblers.map(lambda seed: drawn_kernel(names[seed % len(names)], seed), seeds)
        for seed, kernel in zip(seeds, kernels, strict=True):
            harness = CpuHarness(kernel.problem, 1)
            fault = harness.check(kernel, 1, 0) or harness.check(kernel, -0.5, 1.5 if harness.takes_beta else 0)
            if fault:
                print(f"Seed {seed}, {kernel}: {fault}")
            counts.update(checked=1, wrong=int(bool(fault)), cut=int(bool(kernel.schedule.slots)))
    print(f"{counts['wrong']} of {counts['checked']} wrong on {' and '.join(names)}; {counts['cut']} had cut tiles.")
    raise SystemExit(bool(counts["wrong"]))


def main() -> None:
    parts = {"speed": speed, "check": check}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--suite", type=Path, default=Path(__file__).parent / "suites" / "cpu.csv")
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seconds", type=float, help="the most for tuning one size")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The search is partial")  # the table gives the counts
    parts[options.part](options)


if __name__ == "__main__":
    main()
