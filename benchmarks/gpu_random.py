"""Random NVIDIA candidates with random epilogues on ragged sizes, against float64. Outputs are poisoned and guarded.

python benchmarks/gpu_random.py --target sm_90a --count 300
"""

import argparse
import random
from collections import Counter
from typing import Any

import gemmlab as gl
from gemmlab.gemm.dtypes import FP8, is_fp8
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.targets.base import Job
from gemmlab.targets.cuda.checkers import SAMPLED_ELEMENTS, lattice

SIZES = 1, 7, 8, 16, 64, 72, 127, 200, 256, 257, 328, 520, 777, 1001, 1096
DEPTHS = 0, 5, 64, 130, 512, 777, 1040, 2100, 4000
CANDIDATES_A_PROBLEM = 3


def random_problem(target: Any, rng: random.Random) -> gl.Problem:
    """Small enough that the check compares every element."""
    fp8 = [name for name in target.dtypes if name in FP8]
    dtype = rng.choice([*target.dtypes, *(f"{a}/{b}" for a in fp8 for b in fp8 if a != b), "bf16"])
    scales = [rng.choice(["tensor", "row"]) for _ in "ab"] if rng.random() < 0.6 else [None, None]
    activation, fast = rng.choice([None, *ACTIVATIONS, "swiglu"]), is_fp8(dtype) and rng.random() < 0.3
    epilogue = Epilogue(rng.random() < 0.6, activation, *scales, fast)
    rows, n, batch = rng.choice(SIZES), rng.choice(SIZES), rng.choice([1, 1, 1, 3])
    whole = rows * n * batch <= SAMPLED_ELEMENTS and lattice(rows, n, batch) == (range(rows), range(n))
    if not epilogue or not whole:
        return random_problem(target, rng)
    m, trans = 2 * rows if epilogue.gated else rows, rng.choice(["TN", "TN", "NN", "NT", "TT"])
    return gl.Problem(
        m, n, rng.choice(DEPTHS), batch, dtype, trans,
        beta=None if epilogue.gated else rng.choice([None, None, -0.5]),
        ldd=rng.choice([None, None, rows + 8, rows + 3]), epilogue=epilogue.text,
    )  # fmt: skip


def random_candidate(target: Any, problem: gl.Problem, rng: random.Random) -> dict[str, Any]:
    """Each StreamK mode is as likely as another, and StreamK 0, which has the splits, three times."""
    mode = max(rng.randrange(-2, 6), 0)
    while True:
        candidate = {name: rng.choice(fork.values) for name, fork in target.forks.items()}
        candidate[rng.choice(["MacroTile0", "MacroTile1"])] = rng.randrange(8, 257, 8)
        candidate |= {"StreamK": mode, "StreamKGrid": rng.choice([0, 3, 7]), "GlobalSplitU": rng.choice([1, 2, 3, 5])}
        if not target.rejections(problem, candidate):
            return candidate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    target, rng, jobs = gl.target(options.target), random.Random(options.seed), list[Job]()
    for index in range(options.count):
        problem = jobs[-1].problem if index % CANDIDATES_A_PROBLEM else random_problem(target, rng)
        jobs.append(Job(problem, random_candidate(target, problem, rng), best_us=0.1))
    statuses = Counter[str]()
    for job, result in zip(jobs, target.measure(jobs), strict=True):
        statuses[result.status] += 1
        if result.status != "ok":
            print(f"{job.problem}, {target.solution(job.candidate)}: {result.status}: {result.note}", flush=True)
    print(f"{target.device}: {dict(statuses)}")
    raise SystemExit(statuses["ok"] != options.count)


if __name__ == "__main__":
    main()
