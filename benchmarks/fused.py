"""Fused CPU kernels: their speed beside PyTorch, and a check of many random ones. Prints Markdown.

    python benchmarks/fused.py speed                  the suite's layers with a bias and gelu, on one thread
    python benchmarks/fused.py check --count 2000     random candidates and epilogues on ragged sizes

Run the first on a quiet machine. It needs PyTorch, and x86-64 Linux for its loop at the FMA peak.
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
from cpu import CLOCKS, fma_loop, race, ratio, tuned
from suite import heading, row, size

import gemmlab as gl
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.targets import reference
from gemmlab.targets.cpu.harness import CpuHarness
from gemmlab.targets.cpu.target import CpuTarget

FORMS = {"gelu": "tanh", "gelu_erf": "none"}  # PyTorch's `approximate`
RIVALS = "gemmlab", "Packed weight", "FMA peak"
SCALES = [(None, None), (None, None), ("row", "row"), ("tensor", "tensor"), ("row", "tensor"), ("tensor", "row")]
SMALL = {"MacroTile0": [0, 16, 40, 96], "MacroTile1": [0, 8, 30], "DepthU": [1, 5, 16, 64], "StreamKGrid": [0, 2, 5]}


def speed(options: argparse.Namespace) -> None:
    """Each form is tuned on its own: with the weight as PyTorch stores it, and packed ahead of time."""
    import torch

    torch.set_num_threads(1)
    target = gl.target("cpu", threads=1)
    print(f"{target.device}. PyTorch {torch.__version__}. Rates are GFLOPS, and errors the largest against float64.")
    print("Beside each rate is its ratio to PyTorch's. No kernel can pass the FMA peak, which does no other work.")
    with options.suite.open(newline="") as file:
        sizes = [[int(line[name]) for name in "mnk"] for line in csv.DictReader(file) if line["family"] == "layer"]
    heading("m×n×k", "Form", "PyTorch", *RIVALS, "Our error", "PyTorch's", "Candidates (s)", "Winners")
    for form in options.forms:
        ratios = [race_layer(m, n, k, form, target, options) for m, n, k in sizes]
        means = (f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True))
        row(["Geometric mean", form, "", *means, "", "", "", ""])


def race_layer(m: int, n: int, k: int, form: str, target: CpuTarget, options: argparse.Namespace) -> list[float]:
    """Prints a row, and returns its ratios. Every side takes the same tensors, and allocates its result."""
    import torch
    from torch import nn
    from torch.nn import functional

    x, weight, bias = torch.randn(n, k), torch.randn(m, k) / k**0.5, torch.randn(m)
    problem = gl.Problem.linear(x, weight, bias, form)
    plain, packed = (tuned(gl.Problem.linear(x, weight, bias, form, packed=p), target, options) for p in (False, True))
    layer = nn.Sequential(nn.Linear(k, m), nn.GELU(FORMS[form])).requires_grad_(False)
    layer[0].load_state_dict({"weight": weight, "bias": bias})
    table = gl.torch.accelerate(layer, packed.library, pack=True, force=True)
    assert table["packed_bytes"].all() and (table["activation"] == form).all(), table
    calls = {
        "PyTorch": lambda: functional.gelu(functional.linear(x, weight, bias), approximate=FORMS[form]),
        "gemmlab": partial(plain.library.linear, x, weight, bias, form),
        "Packed weight": partial(layer, x),
    }
    exact = reference.activated(form, functional.linear(x.double(), weight.double(), bias.double()).numpy())
    poisoned = plain.library.linear(x, weight, bias, form, out=torch.full((n, m), torch.nan))
    theirs, *ours = (np.abs(found.numpy() - exact).max() for found in (*(call() for call in calls.values()), poisoned))
    assert all(error < 1e-4 for error in ours), f"a wrong result for {problem}"
    rates = race(problem, calls | {"FMA peak": fma_loop(target, problem)}, 1, options.clock)
    ratios = [ratio(rates[name], rates["PyTorch"]) for name in RIVALS]
    figures = (f"{np.median(rates[name]):.1f} ({each:.2f})" for name, each in zip(RIVALS, ratios, strict=True))
    effort = ", ".join(f"{each.candidates} ({each.seconds:.0f})" for each in (plain, packed))
    start = size(problem), form, f"{np.median(rates['PyTorch']):.1f}"
    row([*start, *figures, f"{max(ours):.1e}", f"{theirs:.1e}", effort, f"{plain.winner}, {packed.winner}"])
    return ratios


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
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--seconds", type=float, help="the most for tuning one size")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="`thread` suits a busy machine")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The search is partial")  # the table gives the counts
    parts[options.part](options)


if __name__ == "__main__":
    main()
