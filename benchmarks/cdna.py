"""Seeded combinations of candidate, size, type, transposes and StreamK mode, each assembled and emulated.

    python benchmarks/cdna.py [--count 300] [--first 0] [--fused]

Each must match float64 with no report from the emulator, and its trace must be the schedule's. Prints Markdown.
With --fused each has a random epilogue and a ragged size, and fp8 takes its turn among the types.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import gemmlab as gl
from gemmlab.gemm.dtypes import DTYPES, FP8, is_fp8
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue, epilogue_features
from gemmlab.kernels.cdna.arch import ARCHS, shapes, types
from gemmlab.targets.cdna import harness

TARGETS = {name: gl.target(name) for name in ARCHS}
CHOICES = {
    "PrefetchGlobalRead": (0, 1, 2),
    "PrefetchLocalRead": (0, 1, 1, 2, 3),
    "1LDSBuffer": (-1, 0, 1),
    "GlobalReadVectorWidthA": (-1, -1, 1, 2, 4, 8),
    "GlobalReadVectorWidthB": (-1, -1, 1, 2, 4, 8),
    "LdsPadA": (-1, -1, 0, 1, 2, 4, 8),
    "LdsPadB": (-1, -1, 0, 1, 2, 4, 8),
    "WorkGroupMapping": (1, 2, 3, 8),
    "GlobalSplitU": (1, 1, 2, 3, 4),
    "StreamKGrid": (2, 3, 4, 5, 7, 9),
    "StreamKFullTiles": (0, 0, 1),
    "StreamKSplit": (1, 3, 4, 5),
    "StreamKHybridMode": (0, 1),
}
WAVES = ((1, 1), (1, 1), (2, 1), (1, 2), (2, 2), (2, 2), (4, 1), (1, 4), (4, 2))
ORDERS = 8
FP8_CHOICES = dict.fromkeys(("GlobalReadVectorWidthA", "GlobalReadVectorWidthB"), (-1, -1, 1, 2, 4, 8, 16))
SCALES = ((None, None), (None, None), *product(("tensor", "row"), repeat=2))


class Outcome(NamedTuple):
    fault: str | None
    re_entered: bool = False
    contributors: int = 0  # the most parts of one tile


def layer_types(arch: str) -> list[str]:
    """Every type of an architecture, with the mixed pairs of fp8."""
    fp8 = [name for name in types(arch) if name in FP8]
    return [*types(arch), *(f"{a}/{b}" for a, b in product(fp8, repeat=2) if a != b)]


def combination(seed: int, *, fused: bool = False) -> Any:
    """Modes, architectures and types take turns. The rest is drawn until it is valid and cuts some tile in three."""
    random = np.random.default_rng(seed)

    def pick(values: Any) -> Any:
        return values[random.integers(len(values))]

    mode, target, dtype = seed % 6, TARGETS[list(ARCHS)[seed // 6 % 3]], ("f16", "bf16", "f32")[seed // 18 % 3]
    trans = pick(("NN", "NT", "TN", "TT"))
    epilogue = Epilogue()
    if fused:
        dtype = layer_types(target.name)[seed // 18 % len(layer_types(target.name))]
    while fused and not epilogue:
        epilogue = Epilogue(pick((False, True)), pick((None, *ACTIVATIONS)), *pick(SCALES))
    choices, halves = CHOICES | FP8_CHOICES if is_fp8(dtype) else CHOICES, 2 if epilogue.gated else 1
    while True:
        (size, depth), waves = pick(list(shapes(target.name, dtype))), pick(WAVES)
        blocks = [pick((1, 1, 2, 3, 4) if size == 16 else (1, 1, 2)) for _ in waves]
        candidate = {name: pick(values) for name, values in choices.items()} | {"StreamK": mode}
        candidate |= {
            "MatrixInstruction": (size, size, depth, 1, 1, *blocks, *waves),
            "DepthU": depth * pick((1, 2, 3, 4, 8)),
        }
        tile = size * blocks[0] * waves[0] // halves, size * blocks[1] * waves[1], candidate["DepthU"]
        # Whole tiles, a multiple of 8, or anything.
        m, n, k = (
            max(-(-int(random.integers(1, most * extent + 1)) // step) * step, 1)
            for extent, most in zip(tile, (3, 4, 7), strict=True)
            for step in [pick((extent, 8, 1, 1))]
        )
        if fused and not (m % tile[0] or n % tile[1]):
            continue
        plain = gl.Problem(halves * m, n, k, pick((1, 1, 2, 3)), dtype, trans, epilogue=epilogue.text)
        padded = {f"ld{matrix}": plain.stored(matrix)[2] + pick((0, 0, 1, 8)) for matrix in "abd"}
        problem = gl.Problem(**plain.to_dict(), **padded)
        if target.rejections(problem, candidate):
            continue
        kernel = target.kernel(problem, candidate)
        items = kernel.schedule.items()
        parts = max(Counter(item.tile for item in items).values())
        covers = mode == 0 or (parts >= 3 and 3 <= kernel.schedule.grid < len(items))
        if covers and len(items) * kernel.plan.waves <= 64:
            kernel.seed = seed
            return kernel


def check(kernel: Any) -> Outcome:
    """Under the queue one worker may draw two parts of a tile. Then another order of the waves is checked as well."""
    for _ in range(ORDERS):
        outcome = check_one_order(kernel)
        if outcome.fault or outcome.contributors >= 3 or not kernel.schedule.dynamic:
            break
        kernel.seed += 1
    return outcome


def check_one_order(kernel: Any) -> Outcome:
    alpha, beta = ((1.0, 0.0), (-0.75, 0.0), (1.0, 1.0), (1.5, -0.5), (0.0, 2.0), (2.0, 0.25), (1.0, 0.0))[
        kernel.seed % 7
    ]
    try:
        _ = kernel.binary
        if fault := harness.fault(kernel, alpha=alpha, beta=beta, seed=kernel.seed):
            return Outcome(fault)
        trace = kernel.trace()
    except gl.GemmlabError as error:
        return Outcome(str(error))
    ran = trace[trace["phase"] == "compute"]
    who = [None] * len(ran) if kernel.schedule.dynamic else ran["worker"]
    items = Counter(zip(who, ran["tile"], ran["begin"], ran["end"], strict=True))
    if items != Counter(item[:4] for item in kernel.schedule.items()):
        return Outcome("the trace is not the schedule")
    return Outcome(None, bool(ran["worker"].duplicated().any()), int(ran.groupby("tile")["worker"].nunique().max()))


def emulation_seconds(size: int, dtype: str) -> float:
    """Writing included, for the target's first guess."""

    problem, target = gl.Problem(size, size, size, dtype=dtype), TARGETS["gfx942"]
    ones, began = np.ones((size, size), DTYPES[dtype].numpy), time.perf_counter()
    assert (target.kernel(problem, target.starts(problem)[0])(ones, ones) == size).all()
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--fused", action="store_true")
    given, outcomes, features = parser.parse_args(), defaultdict(list), Counter()
    for seed in range(given.first, given.first + given.count):
        kernel = combination(seed, fused=given.fused)
        features.update([kernel.problem.dtype, *epilogue_features(kernel.problem.epilogue)])
        outcomes[kernel.schedule.mode].append(outcome := check(kernel))
        if outcome.fault:
            print(f"Seed {seed}, {kernel.plan.arch.name}, {kernel}: {outcome.fault}", file=sys.stderr)
    print("| StreamK | Combinations | Right, with no report | Loop re-entered | Three or more contributors |")
    print("|---|---|---|---|---|")
    for mode, found in sorted(outcomes.items()):
        counts = [
            sum(column)
            for column in zip(*((not o.fault, o.re_entered, o.contributors >= 3) for o in found), strict=True)
        ]
        print("|", " | ".join(map(str, [mode, len(found), *counts])), "|")
    print("\nCombinations with", ", ".join(f"{name}: {count}" for name, count in sorted(features.items())))
    print("\n| Size | Seconds to emulate f16 | bf16 | f32 |\n|---|---|---|---|")
    for size in 128, 256:
        print(
            f"| {size}³ |", " | ".join(f"{emulation_seconds(size, dtype):.1f}" for dtype in ("f16", "bf16", "f32")), "|"
        )
    return any(outcome.fault for found in outcomes.values() for outcome in found)


if __name__ == "__main__":
    sys.exit(main())
